"""The first process of a peer's namespaces. When it ends, the kernel ends the rest."""

import json
import os
import socket
import subprocess
import sys
import traceback
from pathlib import Path

from . import hyperqueue, kubernetes, nomad

PEERS = {"nomad": nomad, "hyperqueue": hyperqueue, "kubernetes": kubernetes}


def main() -> None:
    interfaces = [name for _, name in socket.if_nameindex()]
    if os.getpid() != 1 or interfaces != ["lo"]:
        raise SystemExit("a peer runs only in the namespaces that ops/bench makes")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    socket.sethostname("localhost")
    os.chdir(Path.home())
    peer, workload, sizes = sys.argv[1:]
    with open(os.dup(1), "w") as result:
        os.dup2(2, 1)
        json.dump(getattr(PEERS[peer], workload)(**json.loads(sizes)), result)


if __name__ == "__main__":
    try:
        main()
    except Exception:  # noqa: BLE001
        for log in Path.cwd().glob("*.log"):
            end = log.read_text(errors="replace")[-1000:]
            print(f"--- the end of {log.name}\n{end}", file=sys.stderr)
        traceback.print_exc()
        os._exit(1)
    # An ordinary exit would wait for threads that never end.
    os._exit(0)
