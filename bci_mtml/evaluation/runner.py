"""A run's output folder: `settings.json`, a file in `parts/` for each finished fit, and the tables made of them.

Run a study to its end, storing each piece as it finishes, so that a run can be resumed.
"""

import hashlib
import json
import logging
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from tqdm import tqdm

from bci_mtml.datasets.preparation import Preparation
from bci_mtml.evaluation.data_sets import is_same_data
from bci_mtml.evaluation.workers import Attempt, Job, as_json, on_cluster, on_cores
from bci_mtml.report.methods_text import installed_versions
from bci_mtml.report.results import (
    COLUMNS,
    DETAILS,
    GIVEN_COLUMNS,
    SETTING_COLUMNS,
    Cell,
    Row,
    Study,
    before_and_after,
    condition_column,
    part_name,
)
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.files import check_replaceable, write_csv, write_text
from bci_mtml.utils.scorecard import mean_recall

logger = logging.getLogger(__name__)


# Version 2 added `predictions` here, and the method's code and revision to each part. Version 3 added to each
# row its session, its condition, and the accuracy during and after an online calibration. Version 4 added
# what the method was given.
_FORMAT = "bci-mtml run"
VERSION = 4
_OUTPUTS = ("results.csv", "report.html", "methods.txt", "figures", "parts")
_REPLACED = ("settings.json", "results.csv", "report.html", "methods.txt", "figures/**/*.svg", "parts/*.json")
_FIRST_METHODS = "mtml,mt-bml,st-bml,mt-lrbml,st-lrbml,euclidean,lem,csp,leml,mdm,ts-lr"
_EARLIER_DEFAULT_METHODS = (
    f"{_FIRST_METHODS},ts-lr-transfer,mdwm,rpa",
    f"{_FIRST_METHODS},ts-lr-run-centred,ts-lr-pooled,ts-lr-transfer,mdwm,rpa",
)
_ELSEWHERE = "Choose another folder with `out=`, or remove this one."
_TYPES = {
    **dict.fromkeys(("method", "protocol", "subject", "data"), str),
    **dict.fromkeys(("train_ratio", "accuracy", "kappa", "fit_seconds", "auc", "balanced_accuracy"), "float64"),
    **dict.fromkeys(("calibration_accuracy", "later_accuracy"), "float64"),
    **dict.fromkeys(("train_runs", "calibration", "rank", *GIVEN_COLUMNS), "Int64"),
    **dict.fromkeys(("split", "n_train", "n_test"), "int64"),
}
_OF_A_FIT = ("method", "protocol", *SETTING_COLUMNS, "data", "subject", "split")
_OF_A_TRIAL = ("trial", "session", "run", "label", "predicted")


def claim(folder: Path, study: Study, predictions: bool) -> dict[str, Any]:
    """Write the record of `study`, unless the folder holds results of anything else."""
    settings = json.loads(as_json(study.settings))
    record = {
        "format": _FORMAT,
        "version": VERSION,
        "settings": settings,
        "checksum": digest(settings),
        "versions": installed_versions(),
        "units": list(study.units),
        "variants": list(study.variants),
    }
    for path in (path for pattern in _REPLACED for path in folder.glob(pattern)):
        check_replaceable(path)
    stored = _read_record(folder) if (folder / "settings.json").exists() else {}
    foreign = [name for name in _OUTPUTS if not stored and (folder / name).exists()]
    # Once asked for, they stay: predictions.csv would otherwise fall behind results.csv.
    had_predictions = stored.get("predictions", False)
    if (predictions or had_predictions) and (folder / "predictions.csv").exists():
        check_replaceable(folder / "predictions.csv")
        foreign += [] if had_predictions else ["predictions.csv"]
    if foreign:
        raise InputError(f"{folder} already holds {' and '.join(foreign)}, which no run of bci-mtml made. {_ELSEWHERE}")
    # Where nothing was finished, there is nothing to lose.
    if any(folder.glob("parts/*.json")) or _has_rows(folder / "results.csv"):
        record = _resumed(folder, stored, record)
    record["predictions"] = predictions or had_predictions
    write_text(folder / "settings.json", json.dumps(record, indent=2) + "\n")
    return record


def read_versions(folder: Path) -> dict[str, list[str]]:
    """The versions that computed a folder's results."""
    return _read_record(folder)["versions"]


def earlier_default_methods(folder: Path | None) -> str | None:
    """Earlier releases ran fewer methods by default. A run that began with those goes on with them."""
    begun = [settings.get("methods") for settings in _begun(folder)]
    return next(
        (names for names in _EARLIER_DEFAULT_METHODS if begun and begun == [names.split(",")] * len(begun)), None
    )


def takes_whole_trials(folder: Path | None) -> bool:
    """Earlier releases ended the default window at 2.5 s. A run that began with that goes on with it."""
    ends = [settings["preparation"]["window"][1] for settings in _begun(folder) if settings.get("preparation")]
    return not ends or max(ends) > Preparation().window[1]


def begun_protocol(folder: Path | None) -> str | None:
    return next((settings["protocol"] for settings in _begun(folder)), None)


def _begun(folder: Path | None) -> list[dict[str, Any]]:
    """The settings of each data set of the run in `folder`, if that has any results."""
    if folder is None or not ((folder / "settings.json").exists() and any(folder.glob("parts/*.json"))):
        return []
    settings = _read_record(folder)["settings"]
    return settings.get("data_sets", [settings])


def _resumed(folder: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    if differences := _differences(stored, wanted):
        raise InputError(f"{folder} holds a run with other settings: {'; '.join(differences)}. {_ELSEWHERE}")
    for name, (installed,) in wanted["versions"].items():
        if installed not in (used := stored["versions"].setdefault(name, [])):
            logger.warning("This run began with %s %s and resumes with %s.", name, ", ".join(used), installed)
            used.append(installed)
    return stored | {"version": VERSION}


def _has_rows(path: Path) -> bool:
    return path.exists() and len(path.read_bytes().splitlines()) > 1


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    def differing(old: dict[str, Any], new: dict[str, Any], names: Iterable[str], where: str = "") -> list[str]:
        return [
            f"{where}{name} was {_brief(old.get(name))} and is now {_brief(new.get(name))}"
            + " (the data has changed, or this bci-mtml reads it differently)" * (name == "fingerprint")
            for name in sorted(set(names) - {"notes", "data_sets"})
            if not _is_same(name, old.get(name), new.get(name))
        ]

    old = stored["settings"]
    new = wanted["settings"]
    found = differing(old, new, old | new)
    for before, now in zip(old.get("data_sets", ()), new.get("data_sets", ()), strict=False):
        found = found or differing(before, now, before | now, f"for {part_name(now)}, ")
    return found or differing(stored, wanted, ["units", "variants"])


def _is_same(name: str, old: object, new: object) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):  # such as a cohort, which has a fingerprint of its own
        return old.keys() == new.keys() and all(_is_same(key, old[key], new[key]) for key in old)
    if name == "fingerprint" and isinstance(old, str) and isinstance(new, str):
        return is_same_data(old, new)
    return old == new


def _brief(value: object) -> str:
    return textwrap.shorten(json.dumps(value, ensure_ascii=False), 160, placeholder=" ...")


def _read_record(folder: Path) -> dict[str, Any]:
    path = folder / "settings.json"
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    is_ours = isinstance(record, dict) and record.get("format") == _FORMAT
    if is_ours and record.get("version") not in range(1, VERSION + 1):
        raise InputError(
            f"{path} has format version {record.get('version')!r}, and this bci-mtml reads up to {VERSION}. "
            "Upgrade bci-mtml, or choose another folder with `out=`."
        )
    kinds = {"settings": dict, "versions": dict, "units": list, "variants": list}
    if not is_ours or not all(isinstance(record.get(name), kind) for name, kind in kinds.items()):
        raise InputError(f"{path} is damaged, or was not written by bci-mtml. {_ELSEWHERE}")
    if record.get("checksum") != digest(record["settings"]):
        raise InputError(f"{path} was edited and no longer describes the results beside it. {_ELSEWHERE}")
    return record


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


class _StoredAttempt(NamedTuple):
    attempt: Attempt
    code: str
    revision: int
    has_predictions: bool


class Store:
    """The finished fits of `study`. Each trial's predictions stay on disk, since they are most of the bytes."""

    def __init__(self, folder: Path, study: Study, record: dict[str, Any]) -> None:
        self._folder = folder
        self._study = study
        self._checksum = record["checksum"]
        self.predictions: bool = record["predictions"]

    def save(self, attempt: Attempt) -> Attempt:
        """Store it, and return it without its predictions."""
        variant = self._study.variants[attempt.variant]
        part = {"version": VERSION, "unit": attempt.unit, "variant": attempt.variant}
        part |= {"code": variant.code, "revision": variant.revision, "rows": attempt.rows, "warnings": attempt.warnings}
        write_text(self._path(attempt.unit, attempt.variant), as_json(part))
        return replace(attempt, rows=list(map(_without_predictions, attempt.rows)))

    def finished(self) -> tuple[dict[Cell, Attempt], list[str]]:
        """The fits that need not be done again, and notes on them.

        Those of another revision stand only in a finished run: new rows beside them could be of a related method.
        """
        variants, cells = self._study.variants, self._study.cells
        parts = {cell: part for cell in cells if (part := self._load(*cell))}
        outdated = [cell for cell, part in parts.items() if part.revision != variants[cell[1]].revision]
        stale = {cell: "was run without `predictions=True`" for cell in parts if not parts[cell].has_predictions}
        stale = stale if self.predictions else {}
        stale |= {cell: "has changed" for cell, part in parts.items() if part.code != variants[cell[1]].code}
        if stale or len(parts) < len(cells):
            stale |= dict.fromkeys(outdated, "has changed")
            for cell in outdated:  # Otherwise a run that is stopped half way could look finished.
                self._path(*cell).unlink()
        for (method, why), count in Counter((variants[name].method, why) for (_, name), why in stale.items()).items():
            logger.warning("%s %s, so its %d finished fit(s) are done again.", method, why, count)
        kept = ", ".join(dict.fromkeys(variants[cell[1]].method for cell in outdated if cell not in stale))
        note = f"The results of {kept} are kept from another revision. For this bci-mtml's, choose another `out=`."
        return {cell: part.attempt for cell, part in parts.items() if cell not in stale}, [note] if kept else []

    def write_tables(self, attempts: Sequence[Attempt]) -> pd.DataFrame:
        """Write `results.csv`, and `predictions.csv` if it is wanted. Return the results."""
        results = as_table(attempts)
        cells = results_table(results, self._study.settings).astype(object)
        write_csv(self._folder / "results.csv", list(cells), cells.where(cells.notna(), None).to_numpy())
        if self.predictions:
            columns = [*_OF_A_TRIAL, *(f"p_{name}" for name in self._study.settings["classes"])]
            by = [name for name in [condition_column(self._study.settings)] if name and name not in columns]
            rows = self._trial_rows(attempts, columns, bool(by))
            write_csv(self._folder / "predictions.csv", [*_OF_A_FIT, *columns, *by], rows)
        return results

    def _trial_rows(
        self, attempts: Sequence[Attempt], columns: list[str], with_condition: bool
    ) -> Iterator[list[object]]:
        for attempt in attempts:
            for row in json.loads(self._path(attempt.unit, attempt.variant).read_bytes())["rows"]:
                fit = [row[name] for name in _OF_A_FIT]
                blank = [None] * row["n_test"]
                for trial in zip(*(row["predictions"].get(name, blank) for name in columns), strict=True):
                    yield [*fit, *trial, row["condition"]] if with_condition else [*fit, *trial]

    def _load(self, unit: str, variant: str) -> _StoredAttempt | None:
        path = self._path(unit, variant)
        try:
            part = json.loads(path.read_bytes())
            if part["version"] == 1:
                part = _from_version_1(part, self._study.variants[variant].method)
            if part["version"] < 3:
                part["rows"] = [_from_version_2(row, self._study, unit) for row in part["rows"]]
            if part["version"] < 4:
                part["rows"] = [dict.fromkeys(GIVEN_COLUMNS) | row for row in part["rows"]]
            attempt = Attempt(unit, variant, list(map(_without_predictions, part["rows"])), part["warnings"])
            return _StoredAttempt(
                attempt, part["code"], part["revision"], all("predictions" in row for row in part["rows"])
            )
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            logger.warning("%s is damaged, so %s on %s counts as not done.", path, variant, unit)
            return None

    def _path(self, unit: str, variant: str) -> Path:
        # The settings are part of the name, so files copied in from another run are never read.
        return self._folder / "parts" / f"{digest([self._checksum, unit, variant])}.json"


@contextmanager
def open_store(folder: str | Path, study: Study, predictions: bool) -> Iterator[Store]:
    """Hold `folder` for one run of `study`. It must be free, and hold no results of anything else."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give a folder with `out=`.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")  # The system releases it even after kill -9.
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it, or choose another folder with `out=`."
        ) from None
    try:
        record = claim(folder, study, predictions)
        for leftover in folder.glob("parts/.*.part"):
            leftover.unlink()
        yield Store(folder, study, record)
    finally:
        lock.release()


def as_table(attempts: Iterable[Attempt]) -> pd.DataFrame:
    rows: list[Row] = [row for attempt in attempts for row in attempt.rows]
    return pd.DataFrame(rows, columns=[*COLUMNS, *DETAILS]).astype(_TYPES)


def results_table(results: pd.DataFrame, settings: Mapping[str, Any]) -> pd.DataFrame:
    """The columns of `results.csv`."""
    column = condition_column(settings)
    return results[list(COLUMNS)].assign(**{column: results["condition"]} if column else {})


def _without_predictions(row: Row) -> Row:
    return {name: row[name] for name in (*COLUMNS, *DETAILS)}


def _from_version_1(part: dict[str, Any], method: str) -> dict[str, Any]:
    """It held our methods alone, and no probabilities, so the AUC stays empty."""
    for row in part["rows"]:
        confusion = np.array(row["confusion"] or [[0]])
        balanced = mean_recall(confusion) if confusion.sum(axis=1).all() else None
        row |= {"auc": None, "balanced_accuracy": balanced, "hits": None, "code": method}
    return part | {"code": method, "revision": 1}


def _from_version_2(row: Row, study: Study, unit: str) -> Row:
    apart = before_and_after(np.array(row["hits"] or []), row["n_train"])
    return row | apart | {"session": study.tested_sessions(unit, row["subject"]), "condition": None}


_NUMBER = re.compile(r"\d+(\.\d+)?(e[+-]?\d+)?")


class Failure(NamedTuple):
    variant: str
    unit: str
    message: str


@dataclass(frozen=True)
class Outcome:
    """`results` has `COLUMNS` and `DETAILS`. It and `failures` are in the study's order."""

    results: pd.DataFrame
    failures: list[Failure]
    settings: dict[str, Any]  # the study's, with the run's notes too

    def failure_lines(self) -> list[str]:
        """One for each variant that failed."""
        by_variant: dict[str, list[Failure]] = {}
        for failure in self.failures:
            by_variant.setdefault(failure.variant, []).append(failure)
        return [
            f"{variant} failed on {len(failures)} split(s), first on {failures[0].unit}: {failures[0].message}"
            for variant, failures in by_variant.items()
        ]


def run_study(
    study: Study,
    folder: str | Path,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    predictions: bool = False,
    progress: bool = True,
) -> Outcome:
    """Do what `folder` still lacks of `study`, and write `results.csv` there, and `predictions.csv` if asked.

    The work runs on `jobs` cores (-1: all), or on the Dask cluster whose address is `scheduler`. A variant
    that raises an error becomes one of the outcome's failures, and is tried again by the next call.
    """
    if jobs == 0:
        raise InputError("`jobs=` cannot be 0. Give a number of cores, or -1 for all of them.")
    grid = study.cells
    with open_store(folder, study, predictions) as store:
        done, notes = store.finished()
        settings = study.settings | {"notes": [*study.settings["notes"], *notes]}
        for note in settings["notes"]:
            logger.warning("Note: %s", note)
        if done:
            logger.info("Resuming in %s: %d of %d fits are already done.", folder, len(done), len(grid))
        lacking: dict[str, list[tuple[str, str]]] = {}
        for cell in grid:
            if cell not in done:
                lacking.setdefault(study.group(cell[0]), []).append(cell)
        work = [Job(tuple(cells), store.predictions) for cells in lacking.values()]
        source = on_cluster(study, work, scheduler) if scheduler and work else on_cores(study, work, jobs)
        bar = tqdm(total=len(grid), initial=len(done), unit="fit", disable=not (progress and work))
        with closing(source), bar:
            for attempt in source:
                if attempt.error is not None:
                    bar.set_postfix_str(f"{attempt.variant} failed", refresh=False)
                done[attempt.unit, attempt.variant] = store.save(attempt) if attempt.error is None else attempt
                bar.update()
        attempts = [done[cell] for cell in grid]
        results = store.write_tables([attempt for attempt in attempts if attempt.error is None])
    _warn_once_each(attempts)
    return Outcome(results, [Failure(a.variant, a.unit, a.error) for a in attempts if a.error is not None], settings)


def _warn_once_each(attempts: Iterable[Attempt]) -> None:
    """Messages that differ only in their numbers are one warning."""
    kinds: dict[str, list[tuple[str, Attempt]]] = {}
    for attempt in attempts:
        for message in attempt.warnings:
            kinds.setdefault(_NUMBER.sub("#", message), []).append((message, attempt))
    for cases in kinds.values():
        variants = ", ".join(dict.fromkeys(attempt.variant for _, attempt in cases))
        more = f"; {len(cases) - 1} more like it" if len(cases) > 1 else ""
        warn(f"{cases[0][0]} (in {variants}{more})")
