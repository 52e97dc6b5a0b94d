"""Motor-imagery decoding with one metric shared across subjects and a small part for each."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bci_mtml.cohorts.cohort import Cohort
    from bci_mtml.comparison.main import evaluate
    from bci_mtml.contract.scoring import subject_scorer
    from bci_mtml.core.errors import InputError
    from bci_mtml.estimators.multitask import MultitaskDecoder, load
    from bci_mtml.estimators.public import public_cohort
    from bci_mtml.methods.reference import ReferenceDecoder
    from bci_mtml.preprocessing.findings import SignalWarning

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
    "Cohort": "cohorts.cohort",
    "InputError": "core.errors",
    "MultitaskDecoder": "estimators.multitask",
    "ReferenceDecoder": "methods.reference",
    "SignalWarning": "preprocessing.findings",
    "evaluate": "comparison.main",
    "load": "estimators.multitask",
    "public_cohort": "estimators.public",
    "subject_scorer": "contract.scoring",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `bci-mtml --help` starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
