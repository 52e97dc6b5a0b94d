"""Decoding a signal as it arrives. What is exported here needs no LSL."""

from typing import TYPE_CHECKING

from bci_mtml.online.decision import Decision, ScoredTrial

if TYPE_CHECKING:
    from bci_mtml.online.decoder import OnlineDecoder

__all__ = ["Decision", "OnlineDecoder", "ScoredTrial"]


def __getattr__(name: str) -> type:
    """Import on first use, so that `bci-mtml stream --help` starts at once."""
    if name != "OnlineDecoder":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from bci_mtml.online.decoder import OnlineDecoder

    return OnlineDecoder
