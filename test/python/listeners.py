"""Runs a command, and notes every address on which it or a descendant listens."""

import contextlib
import ipaddress
import struct
import subprocess
import time
from collections import defaultdict
from pathlib import Path

LISTEN = "0A"


def family_of(process):
    children = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            children[int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])].append(int(folder.name))
    family = [process]
    for member in family:
        family += children[member]
    return family


def listeners_of(process):
    folder, files = Path(f"/proc/{process}"), set()
    with contextlib.suppress(OSError):
        for link in (folder / "fd").iterdir():
            with contextlib.suppress(OSError):
                files.add(str(link.readlink()))
        for table in (folder / "net").glob("tcp*"):
            for fields in map(str.split, table.read_text().splitlines()[1:]):
                if fields[3] == LISTEN and f"socket:[{fields[9]}]" in files:
                    host, port = fields[1].split(":")
                    words = (struct.pack("=I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8))
                    address = ipaddress.ip_address(b"".join(words))
                    yield getattr(address, "ipv4_mapped", None) or address, int(port, 16)


def run_on_loopback(command, seconds, **options):
    """Fails unless the command listens, and only on loopback. Returns its status and all that it printed."""
    seen, deadline = set(), time.monotonic() + seconds
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options) as child:
        try:
            while child.returncode is None:
                assert time.monotonic() < deadline, "the command hangs"
                seen.update(listener for process in family_of(child.pid) for listener in listeners_of(process))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    printed, _ = child.communicate(timeout=0.2)
        finally:
            child.terminate()
    assert seen, printed
    assert not [(address, port) for address, port in seen if not address.is_loopback]
    return child.returncode, printed
