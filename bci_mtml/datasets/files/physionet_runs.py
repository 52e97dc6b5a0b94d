"""PhysioNet's motor-imagery files in a user's folder. Their events T1 and T2 mean other things from run to run."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from bci_mtml.datasets.files.entries import Entry
from bci_mtml.datasets.formats.edf import read_header
from bci_mtml.datasets.names import counted, listing
from bci_mtml.datasets.request import Request

logger = logging.getLogger(__name__)

_NAME = re.compile(r"S\d{3}R(0[1-9]|1[0-4])\.edf", re.I)
_FIRST_CHANNELS = ["Fc5.", "Fc3.", "Fc1."]
_LEFT_RIGHT = {"T1": "left_hand", "T2": "right_hand"}
_HANDS_FEET = {"T1": "hands", "T2": "feet"}
_CUES = dict.fromkeys((3, 4, 7, 8, 11, 12), _LEFT_RIGHT) | dict.fromkeys((5, 6, 9, 10, 13, 14), _HANDS_FEET)
_IMAGINED = {4, 6, 8, 10, 12, 14}
_CLASSES = {"rest", *_LEFT_RIGHT.values(), *_HANDS_FEET.values()}


def with_physionet_events(entries: list[Entry], request: Request) -> list[Entry]:
    """PhysioNet's files get their run's events, and those of another task are left out. Others stay as they are."""
    runs = {entry.file: run for entry in entries if (run := _run_of(entry.file))}
    present = set(runs.values())
    if not runs or (not request.events and not set(request.classes or ()) <= _CLASSES):
        return entries
    if request.events:
        kept = _runs_for_events(present, " ".join(request.events.values()))
        events = {}
    else:
        kept = _runs_for_classes(present, set(request.classes or _LEFT_RIGHT.values()))
        rest = {"T0": "rest"} if "rest" in (request.classes or ()) else {}
        events = {run: rest | _CUES[run] for run in kept & set(_CUES)}
    if events or kept != present or kept & set(_CUES) - _IMAGINED:
        _tell(kept, present - kept, sum(run not in kept for run in runs.values()))
    return [
        replace(entry, events=events.get(runs[entry.file])) if entry.file in runs else entry
        for entry in entries
        if entry.file not in runs or runs[entry.file] in kept
    ]


def _run_of(file: Path) -> int | None:
    try:
        match = _NAME.fullmatch(file.name)
        return int(match[1]) if match and read_header(file).labels[:3] == _FIRST_CHANNELS else None
    except ValueError:  # what is wrong with a damaged file is for its reader to say
        return None


def _runs_for_events(present: set[int], classes: str) -> set[int]:
    """The user's names hold for one kind of run only: the left and right hand's, unless they speak of feet."""
    cues = _HANDS_FEET if re.search("f[eo]+t", classes, re.I) else _LEFT_RIGHT
    return {run for run in present if _CUES.get(run) == cues} or present


def _runs_for_classes(present: set[int], classes: set[str]) -> set[int]:
    cued = present & set(_CUES)
    wanted = {run for run in cued if classes & set(_CUES[run].values())} or cued
    return wanted & _IMAGINED or wanted or present


def _tell(kept: set[int], left_out: set[int], n_files: int) -> None:
    told = f"These are PhysioNet's recordings. Reading {_described(kept)}."
    if left_out:
        told += f" Leaving out {counted(n_files, 'file')}: {_described(left_out)}."
    is_mixed = bool(kept & _IMAGINED and kept - _IMAGINED)
    advice = " Without `events=`, only the imagined movements are read." * is_mixed
    logger.log(logging.WARNING if left_out or is_mixed else logging.INFO, "%s%s", told, advice)


def _described(runs: set[int]) -> str:
    tasks: dict[str, list[str]] = {}
    for run in sorted(runs):
        movement = f"{'imagined' if run in _IMAGINED else 'executed'} {' or '.join(_CUES.get(run, {}).values())}"
        tasks.setdefault(movement if run in _CUES else "no cues", []).append(str(run))
    return "; ".join(f"run{'s' * (len(numbers) > 1)} {listing(numbers)} ({task})" for task, numbers in tasks.items())
