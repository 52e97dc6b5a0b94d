"""A run's output folder: `settings.json`, one file in `parts/` for each finished piece, and `results.csv`."""

import hashlib
import json
import logging
import platform
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from bci_mtml import __version__
from bci_mtml.core.errors import InputError
from bci_mtml.core.files import atomic_path, write_csv
from bci_mtml.evaluation.jobs import Attempt, as_json
from bci_mtml.evaluation.study import COLUMNS, Row, Study

logger = logging.getLogger(__name__)

FORMAT, VERSION = "bci-mtml run", 1
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "pyriemann", "mne", "moabb", "pandas")
_OUTPUTS = ("results.csv", "report.html", "figures", "parts")
_TYPES = {
    **dict.fromkeys(("method", "protocol", "subject", "data"), str),
    **dict.fromkeys(("train_ratio", "accuracy", "kappa", "fit_seconds"), "float64"),
    **dict.fromkeys(("train_runs", "calibration", "rank"), "Int64"),
    **dict.fromkeys(("split", "n_train", "n_test"), "int64"),
}
_ELSEWHERE = "Choose another folder with `out=`, or remove this one."


class Store:
    """The finished pieces of the run that `record`, the content of `settings.json`, describes."""

    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.folder, self.record = folder, record

    def save(self, attempt: Attempt) -> None:
        part = {"version": VERSION, "unit": attempt.unit, "variant": attempt.variant}
        text = as_json(part | {"rows": attempt.rows, "warnings": attempt.warnings})
        _write_text(self._path(attempt.unit, attempt.variant), text)

    def finished(self) -> list[Attempt]:
        """In the study's order of units and variants."""
        units, variants = self.record["units"], self.record["variants"]
        attempts = (self._load(unit, variant) for unit in units for variant in variants)
        return [attempt for attempt in attempts if attempt is not None]

    def write_results(self, results: pd.DataFrame) -> None:
        cells = results[list(COLUMNS)].astype(object)
        write_csv(self.folder / "results.csv", COLUMNS, cells.where(cells.notna(), None).to_numpy())

    def _load(self, unit: str, variant: str) -> Attempt | None:
        path = self._path(unit, variant)
        try:
            part = json.loads(path.read_bytes())
            return Attempt(unit, variant, part["rows"], part["warnings"])
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            logger.warning("%s is damaged, so %s on %s counts as not done.", path, variant, unit)
            return None

    def _path(self, unit: str, variant: str) -> Path:
        # The settings are part of the name, so files copied in from another run are never read.
        return self.folder / "parts" / f"{_digest([self.record['checksum'], unit, variant])}.json"


@contextmanager
def open_store(folder: str | Path, study: Study) -> Iterator[Store]:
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
        record = _claim(folder, study)
        _write_text(folder / "settings.json", json.dumps(record, indent=2) + "\n")
        for leftover in folder.glob("parts/.*.part"):
            leftover.unlink()
        yield Store(folder, record)
    finally:
        lock.release()


def read_results(folder: str | Path) -> pd.DataFrame:
    """The rows finished so far in a run's folder, with `confusion`. The run may still be going."""
    return as_table(Store(Path(folder), _read_record(Path(folder))).finished())


def read_settings(folder: str | Path) -> dict[str, Any]:
    """The settings of the study that was run in `folder`."""
    return _read_record(Path(folder))["settings"]


def read_versions(folder: str | Path) -> dict[str, list[str]]:
    """The versions that computed a folder's results, or the installed ones if no run is recorded there."""
    if (Path(folder) / "settings.json").exists():
        return _read_record(Path(folder))["versions"]
    return _installed_versions()


def as_table(attempts: Iterable[Attempt]) -> pd.DataFrame:
    rows: list[Row] = [row for attempt in attempts for row in attempt.rows]
    return pd.DataFrame(rows, columns=[*COLUMNS, "confusion"]).astype(_TYPES)


def _claim(folder: Path, study: Study) -> dict[str, Any]:
    settings = json.loads(as_json(study.settings))
    record = {
        "format": FORMAT,
        "version": VERSION,
        "settings": settings,
        "checksum": _digest(settings),
        "versions": _installed_versions(),
        "units": list(study.units),
        "variants": list(study.variants),
    }
    if not (folder / "settings.json").exists():
        if foreign := [name for name in _OUTPUTS if (folder / name).exists()]:
            raise InputError(
                f"{folder} already holds {' and '.join(foreign)}, but no settings.json that says "
                f"what made them. {_ELSEWHERE}"
            )
        return record
    stored = _read_record(folder)
    if not any(folder.glob("parts/*.json")) and not _has_rows(folder / "results.csv"):
        return record  # Nothing was finished, so there is nothing to lose.
    if differences := _differences(stored, record):
        raise InputError(f"{folder} holds a run with other settings: {'; '.join(differences)}. {_ELSEWHERE}")
    for name, (installed,) in _installed_versions().items():
        if installed not in (used := stored["versions"].setdefault(name, [])):
            logger.warning("This run began with %s %s and resumes with %s.", name, ", ".join(used), installed)
            used.append(installed)
    return stored


def _has_rows(path: Path) -> bool:
    return path.exists() and len(path.read_bytes().splitlines()) > 1


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    def differing(old: dict[str, Any], new: dict[str, Any], names: Iterable[str]) -> list[str]:
        return [
            f"{name} was {_brief(old.get(name))} and is now {_brief(new.get(name))}"
            for name in names
            if old.get(name) != new.get(name)
        ]

    return (
        differing(
            stored["settings"], wanted["settings"], sorted({*stored["settings"], *wanted["settings"]} - {"notes"})
        )
        or differing(stored, wanted, ["units", "variants"])
        or differing(stored["versions"], wanted["versions"], ["bci-mtml"])
    )


def _brief(value: object) -> str:
    return textwrap.shorten(json.dumps(value, ensure_ascii=False), 160, placeholder=" ...")


def _read_record(folder: Path) -> dict[str, Any]:
    path = folder / "settings.json"
    if not path.is_file():
        raise InputError(f"{folder} holds no settings.json. Give the folder that `evaluate` wrote.")
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    is_ours = isinstance(record, dict) and record.get("format") == FORMAT
    if is_ours and record.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {record.get('version')!r}, and this bci-mtml reads {VERSION}. "
            "Upgrade bci-mtml, or choose another folder with `out=`."
        )
    kinds = {"settings": dict, "versions": dict, "units": list, "variants": list}
    if not is_ours or not all(isinstance(record.get(name), kind) for name, kind in kinds.items()):
        raise InputError(f"{path} is damaged, or was not written by bci-mtml. {_ELSEWHERE}")
    if record.get("checksum") != _digest(record["settings"]):
        raise InputError(f"{path} was edited and no longer describes the results beside it. {_ELSEWHERE}")
    return record


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def _installed_versions() -> dict[str, list[str]]:
    libraries = {name: [metadata.version(name)] for name in _LIBRARIES}
    return {"bci-mtml": [__version__], "python": [platform.python_version()], **libraries}


def _write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
