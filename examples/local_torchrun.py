"""torchrun for one machine, with torchrun's arguments. It listens on loopback, and torchrun on every interface."""

import sys

from torch.distributed import run

from processes import host_store

if __name__ == "__main__":
    # torchrun shares a store that its process already has at that port.
    store = host_store("127.0.0.1", 0)
    run.main(
        [f"--master-addr={store.host}", f"--local-addr={store.host}", f"--master-port={store.port}", *sys.argv[1:]]
    )
