"""What the runner needs to know of an evaluation."""

from typing import Any, Protocol

Row = dict[str, Any]
SETTING_COLUMNS = ("train_ratio", "train_runs", "calibration", "rank")
COLUMNS = (
    "method",
    "protocol",
    *SETTING_COLUMNS,
    "subject",
    "split",
    "n_train",
    "n_test",
    "accuracy",
    "kappa",
    "fit_seconds",
    "data",
)


class Study(Protocol):
    """A grid of work: every variant (a method, at one rank) on every unit (one split, at one size).

    A study can be sent to a worker. Variants of one unit share their preprocessing when they run one after
    another in one process.
    """

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that the results depend on, as JSON values, with a fingerprint of the data."""

    @property
    def units(self) -> list[str]: ...

    @property
    def variants(self) -> list[str]: ...

    def run(self, unit: str, variant: str) -> list[Row]:
        """One row a subject, with `COLUMNS` (None where unused) and `confusion`, a nested list or None."""
