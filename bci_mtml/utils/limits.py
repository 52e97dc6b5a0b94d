"""Stated limits. Input past them is refused before any long work."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from bci_mtml.utils.errors import InputError

MAX_CHANNELS = 512
MAX_EPOCH_SAMPLES = 100_000
MEMORY_VARIABLE = "BCI_MTML_MAX_MEMORY_GB"
_GIB = 2**30
_LARGEST_LIBRARY = 2**26
_PROCESS = Path("/proc/self")
_CGROUPS = Path("/sys/fs/cgroup")


def memory_limit() -> float:
    """Bytes that one input may take: half of the machine's or the container's memory, and what `ulimit` leaves.

    The variable overrides both.
    """
    if setting := os.environ.get(MEMORY_VARIABLE):
        try:
            return float(setting) * _GIB
        except ValueError:
            raise InputError(f"{MEMORY_VARIABLE} is {setting!r}; set it to a number, such as 16.") from None
    return min(_machine_memory() / 2, _container_memory() / 2, process_room())


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse `what` if it needs more than the memory limit."""
    if n_bytes > (limit := memory_limit()):
        more = f"If the machine has the memory, set {MEMORY_VARIABLE}={n_bytes // _GIB + 1:.0f}."
        if n_bytes > process_room():
            more = "Or raise the process's own limit (ulimit -v, ulimit -d)."
        elif n_bytes > _container_memory():
            more = "Or give the container, or the job, more memory."
        needed, most = (f"{size / _GIB:.{1 if limit >= _GIB else 2}f} GB" for size in (n_bytes, limit))
        raise InputError(f"{what} would take {needed}, and the limit is {most}. {remedy} {more}")


def is_at_process_limit() -> bool:
    """Whether `ulimit` leaves too little to load another library."""
    return process_room() < _LARGEST_LIBRARY


def _machine_memory() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):  # Windows has no sysconf
        return 16 * _GIB


@cache
def _container_memory() -> float:
    """The lowest limit of our control group and those above it, as Docker, Slurm and systemd set them."""
    lowest = math.inf
    with suppress(OSError, ValueError):
        for line in (_PROCESS / "cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            root, file = (_CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
            group = PurePosixPath(name.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # absent, or "max"
                    lowest = min(lowest, int((root / folder / file).read_text()))
    return lowest


def process_room() -> float:
    """What the limits on address space and data leave. The libraries alone take a good part of them."""
    room = math.inf
    if sys.platform == "linux":
        import resource

        for kind, field in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                used = int((_PROCESS / "statm").read_text().split()[field]) * resource.getpagesize()
                room = min(room, max(0, limit - used))
    return room
