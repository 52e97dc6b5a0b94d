"""Running a study to its end, in a folder that stores each fit as it finishes, so that the run can be resumed.

The folder holds `settings.json`, a file in `parts/` for each fit, and the tables that are made of those.
"""

import hashlib
import json
import logging
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from tqdm import tqdm

from bci_mtml.datasets.preparation import Preparation
from bci_mtml.evaluation.data_sets import is_same_data
from bci_mtml.evaluation.workers import Attempt, Job, as_json, on_cluster, on_cores
from bci_mtml.report import results
from bci_mtml.report.methods_text import installed_versions
from bci_mtml.report.results import COLUMNS, DETAILS, GIVEN_COLUMNS, Cell, Study
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.files import check_replaceable, write_csv, write_text
from bci_mtml.utils.scorecard import mean_recall

logger = logging.getLogger(__name__)

_FORMAT = "bci-mtml run"
# Version 2 added `predictions` here, and the method's code and revision to each part. Version 3 added to each
# row its session, its condition, and the accuracy during and after an online calibration. Version 4 added
# what the method was given.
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
_OF_A_FIT = ("method", "protocol", *results.SETTING_COLUMNS, "data", "subject", "split")
_OF_A_TRIAL = ("trial", "session", "run", "label", "predicted")
_NUMBER = re.compile(r"\d+(\.\d+)?(e[+-]?\d+)?")


class Failure(NamedTuple):
    variant: str
    unit: str
    message: str


class Outcome(NamedTuple):
    results: pd.DataFrame  # with `COLUMNS` and `DETAILS`
    failures: list[Failure]  # both are in the study's order
    settings: dict[str, Any]  # the study's, with the run's notes too

    def failure_lines(self) -> Iterator[str]:
        for variant, count in Counter(failure.variant for failure in self.failures).items():
            first = next(failure for failure in self.failures if failure.variant == variant)
            yield f"{variant} failed on {count} split(s), first on {first.unit}: {first.message}"


def run_study(
    study: Study,
    folder: str | Path,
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
        lacking = defaultdict(list)
        for unit, variant in grid:
            if (unit, variant) not in done:
                lacking[study.group(unit)].append((unit, variant))
        work = [Job(cells, store.predictions) for cells in lacking.values()]
        source = on_cluster(study, work, scheduler) if scheduler and work else on_cores(study, work, jobs)
        bar = tqdm(total=len(grid), initial=len(done), unit="fit", disable=not (progress and work))
        with closing(source), bar:
            for attempt in source:
                if attempt.error is not None:
                    bar.set_postfix_str(f"{attempt.variant} failed", refresh=False)
                done[attempt.unit, attempt.variant] = store.save(attempt) if attempt.error is None else attempt
                bar.update()
        attempts = [done[cell] for cell in grid]
        table = store.write_tables([attempt for attempt in attempts if attempt.error is None])
    _warn_once_each(attempts)
    return Outcome(table, [Failure(a.variant, a.unit, a.error) for a in attempts if a.error is not None], settings)


def _warn_once_each(attempts: Iterable[Attempt]) -> None:
    """Messages that differ only in their numbers are one warning."""
    kinds = defaultdict(list)
    for attempt in attempts:
        for message in attempt.warnings:
            kinds[_NUMBER.sub("#", message)].append((message, attempt.variant))
    for cases in kinds.values():
        variants = ", ".join(dict.fromkeys(variant for _, variant in cases))
        more = f"; {len(cases) - 1} more like it" if len(cases) > 1 else ""
        warn(f"{cases[0][0]} (in {variants}{more})")


def as_table(attempts: Iterable[Attempt]) -> pd.DataFrame:
    rows = [row for attempt in attempts for row in attempt.rows]
    return pd.DataFrame(rows, columns=[*COLUMNS, *DETAILS]).astype(_TYPES)


def results_table(table: pd.DataFrame, settings: Mapping[str, Any]) -> pd.DataFrame:
    """The columns of `results.csv`."""
    column = results.condition_column(settings)
    return table[list(COLUMNS)].assign(**{column: table["condition"]} if column else {})


class Store:
    """The finished fits of `study`. Each trial's predictions stay on disk, since they are most of the bytes."""

    def __init__(self, folder: Path, study: Study, record: dict[str, Any]) -> None:
        self._folder, self._study, self._checksum = folder, study, record["checksum"]
        self.predictions: bool = record["predictions"]

    def save(self, attempt: Attempt) -> Attempt:
        """Store it, and return it without its predictions."""
        unit, name, rows, warnings, _ = attempt
        variant = self._study.variants[name]
        part = {"version": VERSION, "unit": unit, "variant": name, "code": variant.code, "revision": variant.revision}
        write_text(self._path(unit, name), as_json(part | {"rows": rows, "warnings": warnings}))
        return attempt._replace(rows=_without_predictions(rows))

    def finished(self) -> tuple[dict[Cell, Attempt], list[str]]:
        """The fits that need not be done again, and notes on them.

        Those of another revision stand only in a finished run: new rows beside them could be of a related method.
        """
        variants, found, stale, outdated = self._study.variants, {}, {}, []
        for cell in self._study.cells:
            path, variant = self._path(*cell), variants[cell[1]]
            try:
                part = self._upgraded(json.loads(path.read_bytes()), *cell)
                code, revision = part["code"], part["revision"]
                found[cell] = Attempt(*cell, _without_predictions(part["rows"]), part["warnings"])
            except FileNotFoundError:
                continue
            except (ValueError, KeyError, TypeError):
                logger.warning("%s is damaged, so %s on %s counts as not done.", path, cell[1], cell[0])
                continue
            if revision != variant.revision:
                outdated.append(cell)
            if code != variant.code:
                stale[cell] = "has changed"
            elif self.predictions and not all("predictions" in row for row in part["rows"]):
                stale[cell] = "was run without `predictions=True`"
        if stale or len(found) < len(self._study.cells):
            stale |= dict.fromkeys(outdated, "has changed")
            for cell in outdated:  # Otherwise a run that is stopped half way could look finished.
                self._path(*cell).unlink()
        for (method, why), count in Counter((variants[name].method, why) for (_, name), why in stale.items()).items():
            logger.warning("%s %s, so its %d finished fit(s) are done again.", method, why, count)
        kept = ", ".join(dict.fromkeys(variants[cell[1]].method for cell in outdated if cell not in stale))
        note = f"The results of {kept} are kept from another revision. For this bci-mtml's, choose another `out=`."
        return {cell: attempt for cell, attempt in found.items() if cell not in stale}, [note] if kept else []

    def write_tables(self, attempts: Sequence[Attempt]) -> pd.DataFrame:
        """Write `results.csv`, and `predictions.csv` if it is wanted. Return the results."""
        table, settings = as_table(attempts), self._study.settings
        cells = results_table(table, settings).astype(object)
        write_csv(self._folder / "results.csv", list(cells), cells.where(cells.notna(), None).to_numpy())
        if self.predictions:
            columns = [*_OF_A_TRIAL, *(f"p_{name}" for name in settings["classes"])]
            by = [name for name in [results.condition_column(settings)] if name and name not in columns]
            rows = self._trial_rows(attempts, columns, bool(by))
            write_csv(self._folder / "predictions.csv", [*_OF_A_FIT, *columns, *by], rows)
        return table

    def _trial_rows(self, attempts: Sequence[Attempt], columns: list[str], with_condition: bool) -> Iterator[list[Any]]:
        for attempt in attempts:
            for row in json.loads(self._path(attempt.unit, attempt.variant).read_bytes())["rows"]:
                fit, blank = [row[name] for name in _OF_A_FIT], [None] * row["n_test"]
                for trial in zip(*(row["predictions"].get(name, blank) for name in columns), strict=True):
                    yield [*fit, *trial, row["condition"]] if with_condition else [*fit, *trial]

    def _upgraded(self, part: dict[str, Any], unit: str, variant: str) -> dict[str, Any]:
        if (version := part["version"]) == 1:  # It held our methods alone, and no probabilities for an AUC.
            part |= {"code": self._study.variants[variant].method, "revision": 1}
        for row in part["rows"]:
            if version < 2:
                confusion = np.array(row["confusion"] or [[0]])
                balanced = mean_recall(confusion) if confusion.sum(axis=1).all() else None
                row |= {"auc": None, "balanced_accuracy": balanced, "hits": None, "code": part["code"]}
            if version < 3:
                row |= results.before_and_after(np.array(row["hits"] or []), row["n_train"])
                row |= {"session": self._study.tested_sessions(unit, row["subject"]), "condition": None}
            if version < 4:
                row |= dict.fromkeys(GIVEN_COLUMNS)
        return part

    def _path(self, unit: str, variant: str) -> Path:
        # The settings are part of the name, so files copied in from another run are never read.
        return self._folder / "parts" / f"{digest([self._checksum, unit, variant])}.json"


def _without_predictions(rows: Iterable[results.Row]) -> list[results.Row]:
    return [{name: row[name] for name in (*COLUMNS, *DETAILS)} for row in rows]


@contextmanager
def open_store(folder: str | Path, study: Study, predictions: bool) -> Iterator[Store]:
    """Hold `folder` for one run of `study`. It must be free, and hold no results of anything else."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give a folder with `out=`.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)  # The system releases it even after kill -9.
    except Timeout:
        remedy = "Wait for it, or choose another folder with `out=`."
        raise InputError(f"Another run is writing to {folder}. {remedy}") from None
    with held:
        record = claim(folder, study, predictions)
        for leftover in folder.glob("parts/.*.part"):
            leftover.unlink()
        yield Store(folder, study, record)


def claim(folder: Path, study: Study, predictions: bool) -> dict[str, Any]:
    """Write the record of `study`, unless the folder holds results of anything else."""
    settings = json.loads(as_json(study.settings))
    record = {"format": _FORMAT, "version": VERSION, "settings": settings, "checksum": digest(settings)}
    record |= {"versions": installed_versions(), "units": list(study.units), "variants": list(study.variants)}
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
    table = folder / "results.csv"
    if any(folder.glob("parts/*.json")) or (table.exists() and len(table.read_bytes().splitlines()) > 1):
        record = _resumed(folder, stored, record)
    record["predictions"] = predictions or had_predictions
    write_text(folder / "settings.json", json.dumps(record, indent=2) + "\n")
    return record


def _resumed(folder: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    old, new = stored["settings"], wanted["settings"]
    differences = list(_differences(old, new, old | new))
    for before, now in zip(old.get("data_sets", ()), new.get("data_sets", ()), strict=False):
        where = results.part_name(now)
        differences = differences or [f"for {where}, {one}" for one in _differences(before, now, before | now)]
    if told := "; ".join(differences or _differences(stored, wanted, ["units", "variants"])):
        raise InputError(f"{folder} holds a run with other settings: {told}. {_ELSEWHERE}")
    for name, (installed,) in wanted["versions"].items():
        if installed not in (used := stored["versions"].setdefault(name, [])):
            logger.warning("This run began with %s %s and resumes with %s.", name, ", ".join(used), installed)
            used.append(installed)
    return stored | {"version": VERSION}


def _differences(old: dict[str, Any], new: dict[str, Any], names: Iterable[str]) -> Iterator[str]:
    for name in sorted(set(names) - {"notes", "data_sets"}):
        if not _is_same(name, old.get(name), new.get(name)):
            texts = (json.dumps(settings.get(name), ensure_ascii=False) for settings in (old, new))
            before, now = (textwrap.shorten(text, 160, placeholder=" ...") for text in texts)
            cause = " (the data has changed, or this bci-mtml reads it differently)" * (name == "fingerprint")
            yield f"{name} was {before} and is now {now}{cause}"


def _is_same(name: str, old: object, new: object) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):  # such as a cohort, which has a fingerprint of its own
        return old.keys() == new.keys() and all(_is_same(key, old[key], new[key]) for key in old)
    if name == "fingerprint" and isinstance(old, str) and isinstance(new, str):
        return is_same_data(old, new)
    return old == new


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


def read_versions(folder: Path) -> dict[str, list[str]]:
    """The versions that computed a folder's results."""
    return _read_record(folder)["versions"]


def begun(folder: Path | None) -> list[dict[str, Any]]:
    """The settings of each data set of the run in `folder`, if that has any results."""
    if folder is None or not ((folder / "settings.json").exists() and any(folder.glob("parts/*.json"))):
        return []
    settings = _read_record(folder)["settings"]
    return settings.get("data_sets", [settings])


def earlier_default_methods(folder: Path | None) -> str | None:
    """Earlier releases ran fewer methods by default. A run that began with those goes on with them."""
    names = {",".join(settings.get("methods", ())) for settings in begun(folder)}
    return next((earlier for earlier in _EARLIER_DEFAULT_METHODS if names == {earlier}), None)


def takes_whole_trials(folder: Path | None) -> bool:
    """Earlier releases ended the default window at 2.5 s. A run that began with that goes on with it."""
    ends = [settings["preparation"]["window"][1] for settings in begun(folder) if settings.get("preparation")]
    return not ends or max(ends) > Preparation().window[1]
