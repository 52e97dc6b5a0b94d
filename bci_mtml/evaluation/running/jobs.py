"""One piece of work, done the same way in this process, in a joblib worker and on a cluster."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits

from bci_mtml.core import warning_filters
from bci_mtml.evaluation.study import COLUMNS, DETAILS, Row, Study
from bci_mtml.evaluation.user_errors import explain
from bci_mtml.preprocessing.findings import SignalWarning

_FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


@dataclass(frozen=True)
class Job:
    """The (unit, variant) cells that one group still lacks, and whether each trial's prediction is wanted."""

    cells: tuple[tuple[str, str], ...]
    predictions: bool


@dataclass(frozen=True)
class Attempt:
    """What came of one variant on one unit: rows, or an error."""

    unit: str
    variant: str
    rows: list[Row] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


def attempt_job(study: Study, job: Job) -> Iterator[Attempt]:
    # The order of BLAS's sums depends on its number of threads, so it is one everywhere.
    with threadpool_limits(1):
        for unit, variant in job.cells:
            yield _attempt(study, unit, variant, job.predictions)


def finish_job(study: Study, job: Job) -> list[Attempt]:
    return list(attempt_job(study, job))


def as_json(value: object) -> str:
    """JSON text, with NumPy's numbers and arrays as plain ones."""
    return json.dumps(value, default=lambda array: array.tolist())


def _attempt(study: Study, unit: str, variant: str, predictions: bool) -> Attempt:
    rows = []
    error = None
    # The signal is checked once for the whole run.
    with warning_filters.recording(but=(*_FOR_DEVELOPERS, SignalWarning)) as caught:
        try:
            rows = [_checked(row, predictions) for row in study.run(unit, variant)]
        except (Exception, SystemExit) as problem:  # Whatever one method does, the others' results must survive it.
            error = explain(problem)
    messages = list(dict.fromkeys(str(warning.message) for warning in caught))
    return Attempt(unit, variant, rows, messages, error)


def _checked(row: Row, predictions: bool) -> Row:
    if not math.isfinite(row["accuracy"]):
        raise ValueError(f"the accuracy for subject {row['subject']} is {row['accuracy']}")
    return json.loads(as_json({name: row[name] for name in [*COLUMNS, *DETAILS] + ["predictions"] * predictions}))
