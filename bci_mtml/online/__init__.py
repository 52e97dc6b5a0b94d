"""Decoding a signal as it arrives. What is exported here needs no LSL."""

from bci_mtml.online.decision import Decision
from bci_mtml.online.decoder import OnlineDecoder

__all__ = ["Decision", "OnlineDecoder"]
