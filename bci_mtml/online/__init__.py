"""Decoding a signal as it arrives. Only `listen(source=NAME)` needs LSL."""

from typing import TYPE_CHECKING

from bci_mtml.online.decision import CommandEvent, Decision, ScoredTrial
from bci_mtml.utils.lazy import exports

if TYPE_CHECKING:
    from bci_mtml.online.decoder import OnlineDecoder
    from bci_mtml.online.listening import listen

__all__ = ["CommandEvent", "Decision", "OnlineDecoder", "ScoredTrial", "listen"]
__getattr__, __dir__ = exports(__name__, {"OnlineDecoder": "online.decoder", "listen": "online.listening"})
