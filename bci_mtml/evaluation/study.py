"""What the runner needs to know of an evaluation, and what the studies of EEG and of vectors have in common."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Protocol

from bci_mtml.core.errors import InputError

Row = dict[str, Any]
MAX_SPLITS = 1000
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
    "auc",
    "balanced_accuracy",
)
# For the report alone: counts by true and predicted class; 1 or 0 for each trial in order; the method's `Variant.code`.
DETAILS = ("confusion", "hits", "code")


class Variant(NamedTuple):
    """A method at one rank. `code` is the name of one of our methods, or a fingerprint of a user's."""

    method: str
    rank: int | None
    code: str
    revision: int = 1

    def row(self, **cells: Any) -> Row:
        known = {"method": self.method, "rank": self.rank, "code": self.code}
        return dict.fromkeys((*COLUMNS, *DETAILS)) | known | cells


class Study(Protocol):
    """A grid of work: every variant on every unit (one split, at one size). A study can be sent to a worker."""

    @property
    def settings(self) -> dict[str, Any]:
        """Everything but the methods' code that the results depend on, as JSON values."""

    @property
    def units(self) -> list[str]: ...

    @property
    def variants(self) -> Mapping[str, Variant]: ...

    def group(self, unit: str) -> str:
        """The units of a group share work when they run one after another in one process."""

    def run(self, unit: str, variant: str) -> list[Row]:
        """One row a subject: `COLUMNS` and `DETAILS` (None where unused), and the columns of its `predictions`."""


def common_settings(
    source: str, fingerprint: str, classes: Iterable[str], protocol: str, methods: Iterable[str], splits: int, seed: int
) -> dict[str, Any]:
    return {
        "data": source,
        "fingerprint": fingerprint,
        "simulated": False,
        "classes": list(map(str, classes)),
        "protocol": protocol,
        "methods": list(methods),
        "splits": int(splits),
        "seed": int(seed),
    }


def check_request(ratios: Sequence[float], ranks: Sequence[int | None], splits: int, seed: int) -> None:
    if not all(0 < ratio < 1 for ratio in ratios):
        raise InputError(f"`train_ratio=` must lie between 0 and 1, such as 0.1; got {list(ratios)}.")
    check_whole("rank", [rank for rank in ranks if rank is not None], 1)
    check_whole("splits", [splits], 1)
    check_whole("seed", [seed], 0)
    if splits > MAX_SPLITS:
        raise InputError(f"`splits=` is {splits}, and the limit is {MAX_SPLITS}.")


def check_whole(name: str, values: Iterable[Any], least: int) -> None:
    for value in values:
        if not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"`{name}=` takes whole numbers from {least} up, not {value!r}.")
