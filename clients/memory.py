"""How much memory this process may use."""

import resource
from contextlib import suppress
from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> int:
    """Return the bytes of the machine's memory, or fewer under a container's cap or `ulimit -v`."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        limits.append(max(0, address_space - psutil.Process().memory_info().vms))
    return min(limits)


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise the error by its message, since PyTorch has a class for it only on CUDA."""
    words = ("out of memory", "can't allocate memory", "_alloc_failed")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(word in str(error).lower() for word in words)
    )
