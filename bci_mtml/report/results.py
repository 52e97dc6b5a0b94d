"""A study's rows of results and its settings: what the runner writes, and how the report arranges and checks it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from bci_mtml.datasets.trials import in_order, rows_by
from bci_mtml.report.wording import DATA_GIVEN, HELD_OUT, data_name, printable
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.scorecard import Scorecard, below_chance, one_class
from bci_mtml.utils.types import Array

Row = dict[str, Any]
Cell = tuple[str, str]  # unit and variant
Settings = Mapping[str, Any]
DATA_SETS = "data"  # as `by=`: each data set is a condition
SIZE_NAMES = {"train_ratio": "training ratio", "train_runs": "training runs", "calibration": "calibration size"}
SETTING_COLUMNS = (*SIZE_NAMES, "rank")
# What a method was given: the person's trials, other people's, and how many those people are.
GIVEN_COLUMNS = ("n_own_labelled", "n_own_unlabelled", "n_others_labelled", "n_others")
COLUMNS = (
    *("method", "protocol", *SETTING_COLUMNS, "subject", "split", "n_train", "n_test", "accuracy", "kappa"),
    *("fit_seconds", "data", "auc", "balanced_accuracy", "session", "calibration_accuracy", "later_accuracy"),
    *GIVEN_COLUMNS,
)
# For the report: counts by true and predicted class; 1 or 0 for each trial in order; the method's `Variant.code`; and
# the condition, which the tables hold under its column's name.
DETAILS = ("confusion", "hits", "code", "condition")
_MAX_SPLITS = 1000
_MOST_SESSIONS, _MOST_SUBJECTS = 6, 12  # that are named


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
    """A grid of work: variants on units (one split, at one size). A study can be sent to a worker."""

    @property
    def settings(self) -> dict[str, Any]:
        """Everything but the methods' code that the results depend on, as JSON values."""

    @property
    def units(self) -> list[str]: ...

    @property
    def variants(self) -> Mapping[str, Variant]: ...

    @property
    def cells(self) -> list[Cell]:
        """The work to do, in the order of the results."""

    def group(self, unit: str) -> str:
        """The units of a group share work when they run one after another in one process."""

    def run(self, unit: str, variant: str) -> list[Row]:
        """One row a subject: `COLUMNS` and `DETAILS` (None where unused), and the columns of its `predictions`."""

    def tested_sessions(self, unit: str, subject: str) -> str | None:
        """The `session` of a row that an earlier format stored without it."""


def session_names(sessions: Iterable[str]) -> str:
    """One that has no name is "0", as in a file that names none."""
    return "+".join(dict.fromkeys(name or "0" for name in sessions))


def condition_column(settings: Settings) -> str | None:
    """What the tables call a run's conditions, unless there are none or `session` gives them already."""
    if (by := settings.get("by")) in (None, "session"):
        return None
    return f"condition_{by}" if by in (*COLUMNS, "trial", "label", "predicted") or by.startswith("p_") else by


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
    if splits > _MAX_SPLITS:
        raise InputError(f"`splits=` is {splits}, and the limit is {_MAX_SPLITS}.")


def check_whole(name: str, values: Iterable[Any], least: int) -> None:
    for value in values:
        if not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"`{name}=` takes whole numbers from {least} up, not {value!r}.")


def score(classes: Array, subject_labels: Array, y: Array, chosen: Array, probabilities: Array | None) -> Row:
    """`chosen` are positions in the sorted `classes`. `subject_labels` include the untested ones.

    A mean over classes is undefined if one of the subject's classes is untested.
    """
    if probabilities is not None and not np.isfinite(probabilities).all():
        raise FloatingPointError("the method gave probabilities that are not finite")
    card = Scorecard(np.searchsorted(classes, y), chosen, len(classes), probabilities)
    is_complete = len(np.unique(y)) == len(np.unique(subject_labels))
    columns = {} if probabilities is None else dict(zip(classes, probabilities.T, strict=True))
    return {
        "n_test": len(y),
        "accuracy": card.accuracy,
        "kappa": card.kappa,
        "balanced_accuracy": card.balanced_accuracy if is_complete else None,
        "auc": card.auc if is_complete else None,
        "confusion": card.confusion.tolist(),
        "predictions": {"label": y, "predicted": classes[chosen], **{f"p_{name}": p for name, p in columns.items()}},
    }


def before_and_after(hits: Array, n_labelled: int) -> Row:
    """An online session's accuracy on the trials that then gave their labels, and on those after them."""
    parts = {"calibration_accuracy": hits[:n_labelled], "later_accuracy": hits[n_labelled:]}
    return {name: float(np.mean(part)) if len(part) else None for name, part in parts.items()}


def part_name(settings: Settings) -> str:
    """Of one data set or one of its conditions, among others in the same run."""
    return settings["data"] + (f", {settings['by']} {settings['condition']}" if "condition" in settings else "")


def source_names(settings: Settings) -> dict[str, str]:
    """For each of a run's data sets, without its folder unless that tells it from another."""
    names = {part["data"]: data_name(part) for part in settings.get("data_sets", [settings])}
    return {data: printable(data) if list(names.values()).count(name) > 1 else name for data, name in names.items()}


def part_title(part: Settings, settings: Settings) -> str:
    return printable(part_name({**part, "data": source_names(settings)[part["data"]]}))


def parts_of(results: pd.DataFrame, settings: Settings) -> Iterator[tuple[Settings, pd.DataFrame]]:
    """The settings and the rows of each of a run's data sets, or of each of their conditions."""
    if "data_sets" not in settings:
        yield settings, results
    for part in settings.get("data_sets", ()):
        rows = results[results["data"] == part["data"]]
        yield part, rows[rows["condition"] == part["condition"]] if "condition" in part else rows


def nouns(results: pd.DataFrame) -> tuple[str, str]:
    """What to call a `subject` and a row of the data: vector data has tasks, and no confusion matrices."""
    return ("task", "sample") if len(results) and results["confusion"].isna().all() else ("subject", "trial")


def variant_name(method: str, rank: int | None) -> str:
    return method if pd.isna(rank) else f"{method} (rank {rank:g})"


class Scores:
    """The rows at one training size, which `column` holds. It is None in a protocol without sizes."""

    def __init__(self, column: str | None, rows: pd.DataFrame) -> None:
        self.column, self.rows = column, rows
        self.size = float(rows[column].iloc[0]) if column else 0.0
        self.subject, self.trial = nouns(rows)
        self.variants: list[str] = list(rows["variant"].unique())
        self.variant_of: dict[str, str] = rows.groupby("code")["variant"].first().to_dict()  # by our methods' names
        self.cells = rows.pivot_table("accuracy", ["subject", "split"], "variant", sort=False)[self.variants]
        # By subject and variant. Splits share trials, so they are averaged before any test.
        self.accuracy = self.cells.groupby("subject").mean().reindex(rows["subject"].unique())
        # These lack a subject or a split which another one has. Their means are over other data, so they rank last.
        self.incomplete = [variant for variant in self.variants if self.cells[variant].isna().any()]
        self.complete = [variant for variant in self.variants if variant not in self.incomplete]
        means = self.accuracy.mean()
        self.ranking = sorted(self.variants, key=lambda variant: (variant in self.incomplete, -means[variant]))
        self.n_train = float(rows.groupby("subject")["n_train"].mean().mean())
        self.n_splits = rows["split"].nunique()
        self.sessions = list(dict.fromkeys(name for names in rows["session"].dropna() for name in names.split("+")))
        # As in an online calibration, whose trials are scored before they give their labels.
        self.has_labelled_test_trials = rows["calibration_accuracy"].notna().any()

    def mean(self, column: str) -> pd.Series:
        """A column's mean for each variant, best first, with every subject counting the same, where it is defined."""
        return self.rows.groupby(["variant", "subject"])[column].mean().groupby("variant").mean()[self.ranking]

    def paired(self, first: str, second: str) -> pd.DataFrame:
        """Two variants' accuracy by subject, on the splits that both have."""
        return self.cells.reindex(columns=[first, second]).dropna().groupby("subject", sort=False).mean()

    def confusions(self, variant: str) -> list[Array]:
        """For each subject, the counts over all their splits; rows are the true classes."""
        rows = self.rows[self.rows["variant"] == variant].dropna(subset="confusion")
        return [np.sum(matrices.tolist(), axis=0) for _, matrices in rows.groupby("subject")["confusion"]]

    @cached_property
    def setting(self) -> str:
        if held_out := HELD_OUT.get(self.rows["protocol"].iloc[0]):
            return held_out[0]
        if self.column is None:
            has_several = self.rows.groupby(["data", "subject"])["session"].nunique().max() > 1
            return "later sessions" if has_several else "next session"
        return f"{SIZE_NAMES[self.column]} {self.size:g}"

    def tested_sessions(self) -> str:
        if len(names := self.sessions) > _MOST_SESSIONS:
            return f"tested on {len(names)} sessions"
        return printable(f"tested on session{'s' * (len(names) > 1)} {', '.join(names)}") * bool(names)

    @cached_property
    def _given(self) -> pd.DataFrame:
        """`GIVEN_COLUMNS` by variant and test set; NaN where an older folder did not record them."""
        rows = self.rows.fillna({"session": ""}).set_index(["variant", "subject", "split", "session"])
        return rows[list(GIVEN_COLUMNS)].astype(float).groupby(level=[0, 1, 2, 3]).mean()

    def same_data(self, first: str, second: str) -> bool | None:
        """Whether two variants were given as many trials of each kind for every test set. None if not recorded."""
        one, other = self._given.loc[first].align(self._given.loc[second], join="inner")
        gaps = (one - other).abs().to_numpy()
        return False if (gaps > 0).any() else None if np.isnan(gaps).any() else True

    @cached_property
    def data_given(self) -> list[str]:
        """A sentence for each group of variants that were given the same, with the range over the test sets."""
        groups: dict[str, list[str]] = {}
        for variant in self.ranking:
            given = self._given.loc[variant]
            ranges = zip(given.min(), given.max(), strict=True)
            own, unlabelled, others, people = (f"{low:.0f}" + f" to {high:.0f}" * (high > low) for low, high in ranges)
            text = f"{own} labelled and {unlabelled} unlabelled {self.trial}s of the tested {self.subject}, and "
            text += f"{others} labelled of {people} other{'s' * (people != '1')}" if others != "0" else "none of others"
            groups.setdefault(DATA_GIVEN[None] if given.isna().any(axis=None) else text, []).append(variant)
        return [printable(f"Data given to {', '.join(variants)}: {text}.") for text, variants in groups.items()]


def scores_by_size(results: pd.DataFrame) -> list[Scores]:
    """From the smallest training size to the largest."""
    if results.empty:
        return []
    rows = results.assign(variant=list(map(variant_name, results["method"], results["rank"])))
    column = next((name for name in SIZE_NAMES if name in rows and rows[name].notna().any()), None)
    return [Scores(column, group) for _, group in rows.groupby(column)] if column else [Scores(None, rows)]


def doubts(results: pd.DataFrame, settings: Settings) -> list[str]:
    """For each data set or condition, a message at most on accuracy below chance, and one on answers of one class."""
    messages = []
    for part, rows in parts_of(results[results["confusion"].notna()], settings):
        if not (sizes := [scores.rows for scores in scores_by_size(rows)]):
            continue
        n_checks = len(pd.concat(sizes).drop_duplicates(["subject", "variant"]))
        too_few_right = partial(below_chance, classes=part["classes"], n_checks=n_checks)
        # Weak decoders with swapped codes may be below chance for no one alone, and yet clearly for everyone.
        swapped = _told(sizes, too_few_right) or _told([size.assign(subject="") for size in sizes], too_few_right)
        leaning = _told(sizes, partial(_one_class, part["classes"]))
        where = f"{part_name(part)}: " * ("data_sets" in settings)
        messages += [where + message for message in (swapped, leaning) if message]
    return messages


def _one_class(classes: Sequence[str], confusion: Array) -> str | None:
    return one_class(confusion.sum(axis=0), classes, confusion.sum(axis=1))


def _told(sizes: Sequence[pd.DataFrame], check: Callable[[Array], str | None]) -> str | None:
    """What `check` says of the confusion matrices: the first case in full, and the others by name."""
    cases: dict[str, dict[str, str]] = {}
    for rows in sizes:
        for who, variant, message in _cases(rows, check):
            cases.setdefault(who, {}).setdefault(variant, message)
    if not cases:
        return None
    (who, variants), *_ = cases.items()
    variant = next(iter(variants))
    first = f"For {who}, with {variant}, {variants.pop(variant)}"
    others = [f"{who} ({', '.join(variants)})" for who, variants in cases.items() if variants]
    more = f" and {len(others) - _MOST_SUBJECTS} more" * (len(others) > _MOST_SUBJECTS)
    return first + f" The same holds for {'; '.join(others[:_MOST_SUBJECTS])}{more}." * bool(others)


def _cases(rows: pd.DataFrame, check: Callable[[Array], str | None]) -> Iterator[tuple[str, str, str]]:
    """Each subject and variant that fails the check, over all sessions or else in the first session that does."""
    confusions, splits = np.array(rows["confusion"].tolist()), rows["split"].to_numpy()
    sessions = rows["session"].fillna("").to_numpy(str)
    for (subject, variant), tested in rows_by([rows[name].to_numpy(str) for name in ("subject", "variant")]).items():
        who = f"subject {subject}" if subject else "all subjects together"
        names = in_order(sessions[tested])
        each = {f"{who}, session {name}": tested[sessions[tested] == name] for name in names if len(names) > 1}
        for where, chosen in {who: tested, **each}.items():
            # Splits test the same trials again, so they count as one, their mean.
            if message := check(np.rint(confusions[chosen].sum(axis=0) / len(set(splits[chosen]))).astype(int)):
                yield where, variant, message
                break
