"""A Ray cluster that somebody else started."""

import socket
import subprocess
import sys
from dataclasses import dataclass

from fl_app.errors import InputError
from fl_app.launch import flower

_COUNT_GPUS = "import ray; ray.init(); print(int(ray.cluster_resources().get('GPU', 0)))"


@dataclass(frozen=True)
class Cluster:
    address: str
    gpus: int = 0

    @property
    def environment(self) -> dict[str, str]:
        is_local = self.address.startswith(("127.", "localhost:", "[::1]"))
        # Nodes on other machines must be able to call back.
        return {"RAY_ADDRESS": self.address, flower.RAY_BEYOND_LOOPBACK: str(int(not is_local))}


def find_cluster(address: str | None) -> Cluster | None:
    """Its GPUs are counted there, since the node that launches a run may have none."""
    if address is None:
        return None
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        with flower.private_home() as home:
            env = flower.environment(home) | Cluster(address).environment
            command = [sys.executable, "-P", "-c", _COUNT_GPUS]
            asked = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    except (OSError, ValueError, OverflowError, subprocess.TimeoutExpired) as error:
        raise InputError(f"--ray-address: no Ray head answers at {address} ({error})") from error
    if asked.returncode:
        cause = asked.stderr.strip().rpartition("\n")[2]
        raise InputError(f"--ray-address: cannot join the cluster at {address} ({cause})")
    return Cluster(address, int(asked.stdout.split()[-1]))
