"""A network with delay and loss between namespaces, in Python, since kernels may lack netem."""

import fcntl
import os
import random
import select
import socket
import struct
import subprocess
import threading
import time
from collections import Counter, deque
from contextlib import contextmanager, suppress

_TUNSETIFF, _BARE_IP_PACKETS = 0x400454CA, 0x1001


@contextmanager
def bad_network(addresses, delay, loss):
    """Gives each namespace that address. Each packet, in each direction, is late or lost."""
    devices, packets, ended = {}, Counter(), threading.Event()

    def route():
        rng, queue = random.Random(0), deque()
        while not ended.is_set():
            wait = max(0, queue[0][0] - time.monotonic()) if queue else 0.1
            for device in select.select(list(devices.values()), [], [], wait)[0]:
                packet, is_lost = os.read(device, 2048), rng.random() < loss
                packets["lost" if is_lost else "passed"] += 1
                if not is_lost:
                    queue.append((time.monotonic() + delay, packet))
            while queue and queue[0][0] <= time.monotonic():
                with suppress(KeyError, OSError):  # not for one of these hosts
                    os.write(devices[(packet := queue.popleft()[1])[16:20]], packet)

    router = threading.Thread(target=route)
    try:
        for n, (namespace, address) in enumerate(addresses.items()):
            devices[socket.inet_aton(address)] = device = os.open("/dev/net/tun", os.O_RDWR)
            name = f"far{os.getpid()}-{n}"
            fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH", name.encode(), _BARE_IP_PACKETS))
            for command in (
                f"link set {name} netns {namespace}",
                f"-n {namespace} address add {address}/24 dev {name}",
                f"-n {namespace} link set {name} up",
            ):
                subprocess.run(["ip", *command.split()], check=True)
        router.start()
        yield packets
    finally:
        ended.set()
        if router.is_alive():
            router.join()
        for device in devices.values():
            os.close(device)
