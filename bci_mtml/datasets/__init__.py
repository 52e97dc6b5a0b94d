"""Any source of EEG, read into one record of trials. MNE and MOABB are imported only when needed."""

from typing import TYPE_CHECKING

from bci_mtml.datasets.loading import load_trials
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import UNLABELLED, Trials
from bci_mtml.utils.lazy import exports

if TYPE_CHECKING:
    from bci_mtml.datasets.moabb_sets import BCICompetitionIIIa

__all__ = ["UNLABELLED", "BCICompetitionIIIa", "Preparation", "Trials", "load_trials"]
__getattr__, __dir__ = exports(__name__, {"BCICompetitionIIIa": "datasets.moabb_sets"})
