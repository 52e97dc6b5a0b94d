"""`evaluate`: from data and methods to the table of results and the report."""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bci_mtml.core.errors import InputError
from bci_mtml.core.files import protecting_inputs
from bci_mtml.datasets.vectors import VectorTasks
from bci_mtml.evaluation import data_sets
from bci_mtml.evaluation.cohorts import read_cohort
from bci_mtml.evaluation.data_sets import DataSet
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.method_names import named_methods
from bci_mtml.evaluation.protocols import ONLINE, SIZE_COLUMN, size_column
from bci_mtml.evaluation.run_record import earlier_default_methods
from bci_mtml.evaluation.runner import Outcome, run_study
from bci_mtml.evaluation.several import SeveralStudies
from bci_mtml.evaluation.study import COLUMNS, Study, check_whole
from bci_mtml.evaluation.vector_study import VectorStudy
from bci_mtml.preprocessing.findings import SignalWarning

logger = logging.getLogger(__name__)

_SPLITS, _SIMULATED_SPLITS = 20, 3


def evaluate(
    data: Any = "demo",
    methods: Any = None,
    *,
    protocol: str = "random-split",
    train_ratio: float | Sequence[float] | None = None,
    train_runs: int | Sequence[int] | None = None,
    calibration: int | Sequence[int] | None = None,
    unlabelled: int = 48,
    cohort: Any = None,
    rank: int | Sequence[int] | None = None,
    splits: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    predictions: bool = False,
    **loading: Any,
) -> pd.DataFrame:
    """Compare methods as `bci-mtml evaluate` does, and return the rows of `results.csv`.

    A method that fails gives a warning, and lacks those rows.

    Parameters
    ----------
    data
        A name or path as for `load_trials` or `load_vectors`, `Trials` or `mne.Epochs`; or several, as a list or
        as a dict by name.
    methods
        A list, or a dict by name, of: our methods' names, `file.py:name`, `module:name`, MOABB's YAML files,
        scikit-learn classifiers, and functions or classes that make one. By default, our main methods.
    protocol
        "random-split", "by-run", "new-subject", "cross-session", "cross-session-transductive" or
        "online-transductive".
    train_ratio, train_runs, calibration
        One training size or several, for the protocol that each belongs to.
    unlabelled
        The trials that a new subject shows without labels at calibration 0.
    cohort
        For the online protocol, in place of the other subjects: "public", or one data set as for `data`.
    rank
        One or several, for the methods of fixed rank.
    splits, seed
        The number of random splits (20; 3 for simulated data), and the seed of the splits and the methods.
    jobs, scheduler
        The cores to use (-1: all), or the address of a Dask scheduler.
    out
        A folder for `results.csv` and the report, in which the same call resumes. Without it, nothing is kept.
    predictions
        Also write `predictions.csv` there.
    **loading
        `band`, `window` and the keywords of `load_trials`, such as `subjects` and `events`; or of `load_vectors`.
    """
    if predictions and out is None:
        raise InputError("`predictions=True` writes predictions.csv. Give a folder with `out=`.")
    sizes = {"train_ratio": train_ratio, "train_runs": train_runs, "calibration": calibration}
    folder = None if out is None else Path(out).expanduser()
    with protecting_inputs():
        design = Design(methods, protocol, sizes, unlabelled, cohort, rank, splits, seed)
        studies = design.studies(data, partial(data_sets.read, **loading), loading, folder)
        outcome = compare(studies, folder, jobs, scheduler, predictions)
    for line in outcome.failure_lines():
        warnings.warn(line, stacklevel=2)
    return outcome.results[list(COLUMNS)]


@dataclass(frozen=True)
class Design:
    """What is to be done with each data set. `sizes` has an entry for each protocol's kind of size."""

    methods: Any
    protocol: str
    sizes: Mapping[str, Any]
    unlabelled: int
    cohort: Any
    rank: Any
    splits: int | None
    seed: int

    def studies(
        self, data: Any, read: Callable[[Any], DataSet], loading: Mapping[str, Any], out: Path | None
    ) -> list[Study]:
        """The methods are loaded first, since the data can take minutes. The cohort takes some of `loading`."""
        column = size_column(self.protocol)
        for name in (name for name, given in self.sizes.items() if given is not None and name != column):
            owner = next(protocol for protocol, own in SIZE_COLUMN.items() if own == name)
            logger.warning("`%s=` is ignored: it belongs to `protocol='%s'`.", name, owner)
        if self.cohort is not None and self.protocol != ONLINE:
            raise InputError(f"`cohort=` belongs to `protocol='{ONLINE}'`. Give that, or leave it out.")
        check_whole("seed", [self.seed], 0)
        asked = earlier_default_methods(out) if self.methods is None else self.methods
        methods = None if asked is None else named_methods(asked, self.seed)
        sizes, ranks = _listed(self.sizes.get(column or "")), _listed(self.rank) or [None]
        studies: list[Study] = []
        for own in data_sets.read_all(data, read):
            usual = _SPLITS if isinstance(own, VectorTasks) or not own.simulated else _SIMULATED_SPLITS
            splits = usual if self.splits is None else self.splits
            if not isinstance(own, VectorTasks):
                cohort = None if self.cohort is None else read_cohort(self.cohort, own, loading)
                studies.append(
                    EEGStudy(own, methods, self.protocol, sizes, ranks, splits, self.seed, self.unlabelled, cohort)
                )
            elif self.protocol == "random-split":
                studies.append(VectorStudy(own, methods, sizes or [0.1], ranks, splits, self.seed))
            else:
                raise InputError(f"{own.source} is vector data, which has no runs or sessions. Leave out `protocol=`.")
        return studies


def compare(
    studies: Sequence[Study],
    out: Path | None,
    jobs: int,
    scheduler: str | None,
    predictions: bool,
    command: str | None = None,
    reword: Callable[[str], str] = str,
) -> Outcome:
    """Run the studies as one, and write their report if there is a folder. `reword` is for its messages."""
    study = studies[0] if len(studies) == 1 else SeveralStudies(studies)
    troubles = [message for own in studies if isinstance(own, EEGStudy) for message in own.signal_troubles()]
    for message in troubles:
        warnings.warn(message, SignalWarning, stacklevel=3)
    with tempfile.TemporaryDirectory(prefix="bci-mtml-") if out is None else nullcontext(out) as folder:
        outcome = run_study(study, folder, jobs=jobs, scheduler=scheduler, predictions=predictions)
    if out is not None:
        from bci_mtml.report import write_report

        decoded = set(outcome.results.loc[outcome.results["code"] == "mtml", "data"])
        patterns = {
            own.settings["data"]: own.patterns()
            for own in studies
            if isinstance(own, EEGStudy) and own.settings["data"] in decoded
        }
        settings = outcome.settings | {"notes": list(map(reword, [*outcome.settings["notes"], *troubles]))}
        failures = [own._replace(message=reword(own.message)) for own in outcome.failures]
        write_report(out, outcome.results, settings, patterns, failures, command)
    return outcome


def _listed(values: Any) -> list[Any]:
    return [] if values is None else np.atleast_1d(values).tolist()
