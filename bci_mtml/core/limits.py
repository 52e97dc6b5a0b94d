"""Stated limits. Input past them is refused before any long work."""

import os

from bci_mtml.core.errors import InputError

MAX_CHANNELS = 512
MAX_EPOCH_SAMPLES = 100_000
MEMORY_VARIABLE = "BCI_MTML_MAX_MEMORY_GB"
_GIB = 2**30


def memory_limit() -> float:
    """Bytes that one input may take: half of the machine's memory, unless the variable says otherwise."""
    if setting := os.environ.get(MEMORY_VARIABLE):
        try:
            return float(setting) * _GIB
        except ValueError:
            raise InputError(f"{MEMORY_VARIABLE} is {setting!r}; set it to a number, such as 16.") from None
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2
    except (AttributeError, ValueError):  # Windows has no sysconf
        return 8 * _GIB


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse `what` if it needs more than the memory limit."""
    if n_bytes > (limit := memory_limit()):
        raise InputError(
            f"{what} would take {n_bytes / _GIB:.1f} GB, and the limit is {limit / _GIB:.1f} GB. {remedy} "
            f"If the machine has the memory, set {MEMORY_VARIABLE}={n_bytes // _GIB + 1:.0f}."
        )
