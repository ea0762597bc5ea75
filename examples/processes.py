"""How the processes of one training meet, without listening on more addresses than they need."""

import importlib
import ipaddress
import os
import socket

from torch import distributed
from torch.distributed import TCPStore  # type: ignore[attr-defined]


def host_store(host: str, port: int) -> TCPStore:
    """A store that listens on `host` alone. Left to open its own socket, one listens on every interface."""
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(address, family=family)
    port = listener.getsockname()[1]
    return TCPStore(host, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())


def join_process_group(backend: str) -> None:
    """Joins the group that RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe."""
    if ipaddress.ip_address(socket.getaddrinfo(os.environ["MASTER_ADDR"], None)[0][4][0]).is_loopback:
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo")
    # DistributedDataParallel imports this module, whose default arguments would keep an existing group alive. Its
    # threads would then outlast destroy_process_group, and could abort the process as it exits.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group(backend)
