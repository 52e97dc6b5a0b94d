"""Each method, under the one name that the command line, `pipelines/` and the reports use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bci_mtml.eeg.peers import neighbours, pipelines
from bci_mtml.eeg.peers.views import Fitted, Request


@dataclass(frozen=True)
class Peer:
    fit: Callable[[Request], list[Fitted]]
    needs_labels: bool = True  # of the subject to be decoded
    takes_rank: bool = False


PEERS = {
    "mt-bml": Peer(partial(neighbours.boosted, multitask=True, solver="stagewise"), needs_labels=False),
    "st-bml": Peer(partial(neighbours.boosted, multitask=False, solver="stagewise")),
    "mt-lrbml": Peer(
        partial(neighbours.boosted, multitask=True, solver="retraction"),
        needs_labels=False,
        takes_rank=True,
    ),
    "st-lrbml": Peer(partial(neighbours.boosted, multitask=False, solver="retraction"), takes_rank=True),
    "euclidean": Peer(neighbours.euclidean),
    "lem": Peer(neighbours.lem),
    "csp": Peer(pipelines.csp),
    "leml": Peer(neighbours.leml, takes_rank=True),
    "mdm": Peer(pipelines.mdm),
    "ts-lr": Peer(pipelines.ts_lr),
    "ts-lr-transfer": Peer(pipelines.ts_lr_transfer, needs_labels=False),
    "mdwm": Peer(pipelines.mdwm, needs_labels=False),
    "rpa": Peer(pipelines.rpa),
    "logdet-kernel": Peer(partial(neighbours.learned_kernel, reduce=False)),
    "trace-ssikdr": Peer(partial(neighbours.learned_kernel, reduce=True), takes_rank=True),
}

# The parameters of `MultitaskDecoder`, for the decoder itself, its options and its ablations.
DECODERS: dict[str, dict[str, Any]] = {
    "mtml": {},
    "mtml-filter-bank": {"features": "filter-bank"},
    "mtml-time-delay": {"features": "time-delay"},
    "mtml-no-shared-metric": {"share_metric": False},
    "mtml-no-personal-metric": {"rank": 0},
    "mtml-no-metric": {"share_metric": False, "rank": 0},
    "mtml-no-shared-head": {"share_head": False},
}
DEFAULT_METHODS = ("mtml", *(name for name in PEERS if name not in ("logdet-kernel", "trace-ssikdr")))
