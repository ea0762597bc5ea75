"""`tools/dev gpu-kit`: packs rnnc and the scripts of tools/gpu-kit into a folder for a machine with a GPU."""

import gzip
import hashlib
import itertools
import re
import shutil
import tempfile
from pathlib import Path

from devtool.build import EXTENSION, build
from devtool.shell import BUILD, ROOT, SHARED, Failure, conformance_cases, output, quote, say

KIT = BUILD / "gpu-kit"
LIMIT_MIB = 28
# Of each of the IMDb example's files.
REVIEWS = 1000
GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|pthread|rt|util))\.so\.\d+")
# rnnc does not link these parts of glibc, but NVIDIA's libraries do, and they must match its libc.
GLIBC_FOR_CUDA = ("libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")


def archive_members(ldd_output: str) -> dict[str, Path]:
    """The shared libraries to carry, by their names in the archive. glibc's are kept apart, as a last resort."""
    if "not found" in ldd_output:
        raise Failure(f"rnnc lacks a shared library:\n{ldd_output}")
    libraries = [Path(path) for path in re.findall(r"(/.*) \(0x", ldd_output)]
    members = {f"{'glibc' if GLIBC.fullmatch(path.name) else 'lib'}/{path.name}": path for path in libraries}
    return members | {f"glibc/{name}": members["glibc/libc.so.6"].with_name(name) for name in GLIBC_FOR_CUDA}


def link_command(extension: Path, program: Path) -> None:
    """The command's code is in the extension, so that the kit holds LLVM once. This starts it without any Python.

    The extension loads only if Python's symbols exist. The command never reaches them, so any byte will do for each.
    """
    symbols = re.findall(r" U (_?Py\w+)", output("nm", "--dynamic", "--undefined-only", extension))
    source = program.with_suffix(".c")
    source.write_text(
        "".join(f"char {symbol};\n" for symbol in symbols)
        + "int rnnc_main(int, char**);\nint main(int count, char** words) { return rnnc_main(count, words); }\n"
    )
    output("cc", source, "-o", program, "-rdynamic", f"-L{extension.parent}", f"-l:{extension.name}")
    source.unlink()


def pack_rnnc() -> Path:
    extension = max((BUILD / "python/rnnc").glob("_core.*.so"), key=lambda path: path.stat().st_mtime)
    package = {str(path.relative_to(ROOT)): path for path in sorted((ROOT / "python/rnnc").rglob("*.py"))}
    members = {f"python/rnnc/{extension.name}": extension} | package | archive_members(output("ldd", extension))
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for path in members.values():
        digest.update(path.read_bytes())
    cache = BUILD / "gpu-kit-cache"
    archive = cache / f"{digest.hexdigest()}.tar.xz"
    if archive.exists():
        return archive

    say("Compressing rnnc")
    shutil.rmtree(cache, ignore_errors=True)
    cache.mkdir()
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        for name, path in members.items():
            copy = Path(scratch, name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
            if path == extension:
                output("strip", "--strip-unneeded", copy)
        Path(scratch, "bin").mkdir()
        link_command(extension, Path(scratch, "bin/rnnc"))
        partial = cache / "partial"
        output("tar", "--use-compress-program=xz -T0 -6", "-cf", partial, "-C", scratch, "bin/rnnc", *members)
    return partial.replace(archive)


def copy_data() -> None:
    """The IMDb reviews are not in the repository. The kit passes over what it lacks."""
    for case in conformance_cases():
        (copy := KIT / "cases" / case.name).mkdir(parents=True)
        for file in case.iterdir():
            shutil.copyfile(file, copy / file.name)
    for file in (SHARED / "data/imdb").glob("*"):
        (KIT / "imdb").mkdir(exist_ok=True)
        if file.suffix != ".gz":
            shutil.copyfile(file, KIT / "imdb" / file.name)
            continue
        with gzip.open(file) as whole, gzip.open(KIT / "imdb" / file.name, "wb") as sample:
            sample.writelines(itertools.islice(whole, REVIEWS))


def assemble() -> None:
    archive = pack_rnnc()
    shutil.rmtree(KIT, ignore_errors=True)
    for source, copy in (("tools/gpu-kit", KIT), ("tools/bench", KIT / "bench"), ("examples", KIT / "examples")):
        shutil.copytree(ROOT / source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    page = (ROOT / "docs/internals/gpu-kit.md").read_text()
    (KIT / "README.md").write_text(re.sub(r"\[([^]]*)\]\([^#)][^)]*\)", r"\1", page))  # Other pages do not travel.
    shutil.copy(archive, KIT / "rnnc.tar.xz")
    copy_data()
    size = sum(file.stat().st_size for file in KIT.rglob("*")) / 2**20
    if size > LIMIT_MIB:
        raise Failure(f"the kit takes {size:.1f} MiB, and its limit is {LIMIT_MIB}")
    say(f"{quote(KIT)} is ready ({size:.1f} MiB). Copy it to the GPU machine, and there: gpu-kit/run")


def gpu_kit() -> None:
    build(EXTENSION)
    assemble()
