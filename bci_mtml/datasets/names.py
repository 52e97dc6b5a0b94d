"""Names of subjects, sessions, runs, classes, channels and files: finding them, ordering them and listing them."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bci_mtml.utils.errors import InputError
from bci_mtml.utils.validation import group_name

_NUMBER = re.compile(r"([0-9]+)")
_MOST_LISTED = 30


def folded(name: str) -> str:
    return group_name(name).casefold()


def in_any_case(path: Path) -> Path:
    """The one file that Windows would find by this path, in any letter case or Unicode form, if there is one."""
    found = Path()
    for part in path.parts:
        others = os.listdir(found) if os.path.isdir(found) and not os.path.exists(found / part) else []
        alike = [name for name in others if folded(name) == folded(part)]
        found /= alike[0] if len(alike) == 1 else part
    return found


def natural_key(name: str) -> list[str | int]:
    """Sorts `S2` before `S10`, and is equal for `s02` and `S2`."""
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(_NUMBER.split(group_name(name)))]


def listing(names: Iterable[str]) -> str:
    """Distinct names in natural order, cut short enough for a message."""
    distinct = sorted(set(names), key=natural_key)
    more = f" and {len(distinct) - _MOST_LISTED} more" if len(distinct) > _MOST_LISTED else ""
    return ", ".join(distinct[:_MOST_LISTED]) + more or "none"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def choose(wanted: Sequence[str] | None, found: Iterable[str], what: str, where: str) -> set[str]:
    """The found names that are wanted; all if `wanted` is None. `1` finds `1`, or else `01`, or else `S001`."""
    names = set(found)
    if wanted is None:
        return names
    chosen = set()
    for name in wanted:
        matches = {name} & names or {other for other in names if natural_key(other) == natural_key(name)}
        if not matches and name.isdecimal():
            matches = {other for other in names if natural_key(other)[1::2] == [int(name)]}
        if len(matches) != 1:
            raise InputError(f"{where} has no {what} {name!r}. Choose from: {listing(names)}.")
        chosen |= matches
    return chosen


def serial_numbers(names: Sequence[str]) -> list[int] | None:
    """The number that tells the names apart (4, 12 for `S1R04`, `S1R12`), if there is just one such."""
    keys = [natural_key(name) for name in names]
    if len({len(key) for key in keys}) != 1:
        return None
    varying = [parts for parts in zip(*keys, strict=True) if len(set(parts)) > 1]
    if len(varying) != 1:
        return None
    numbers = [part for part in varying[0] if isinstance(part, int)]
    return numbers if len(set(numbers)) == len(names) else None


def in_serial_order(names: Iterable[str]) -> list[str]:
    """Distinct names: sorted if numbered (`day2`, `day10`), else as they first came (`pre`, `post`)."""
    distinct = list(dict.fromkeys(names))
    numbered = serial_numbers(distinct) or all(re.fullmatch(r"[0-9]+\D*", name) for name in distinct)
    return sorted(distinct, key=natural_key) if numbered else distinct
