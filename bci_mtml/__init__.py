"""Motor-imagery decoding with one metric shared across subjects and a small part for each."""

from typing import TYPE_CHECKING

from bci_mtml.utils.lazy import exports

if TYPE_CHECKING:
    from bci_mtml.decoder.channel_check import SignalWarning
    from bci_mtml.decoder.cohort import Cohort
    from bci_mtml.decoder.multitask import MultitaskDecoder, load, public_cohort
    from bci_mtml.decoder.scoring import subject_scorer
    from bci_mtml.evaluation.main import evaluate
    from bci_mtml.evaluation.registry import ReferenceDecoder
    from bci_mtml.utils.errors import InputError

__version__ = "0.1.0"
__all__ = [
    "Cohort",
    "InputError",
    "MultitaskDecoder",
    "ReferenceDecoder",
    "SignalWarning",
    "evaluate",
    "load",
    "public_cohort",
    "subject_scorer",
]

_HOMES = {
    "Cohort": "decoder.cohort",
    "InputError": "utils.errors",
    "MultitaskDecoder": "decoder.multitask",
    "ReferenceDecoder": "evaluation.registry",
    "SignalWarning": "decoder.channel_check",
    "evaluate": "evaluation.main",
    "load": "decoder.multitask",
    "public_cohort": "decoder.multitask",
    "subject_scorer": "decoder.scoring",
}
__getattr__, __dir__ = exports(__name__, _HOMES)
