"""A template such as `data/{subject}/{cap}/day{session}/run{run}.edf`: a glob whose fields say whose files they are."""

import glob
import logging
import re
from pathlib import Path

from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import group_name
from bci_mtml.datasets.files.entries import GROUPS, column_name
from bci_mtml.datasets.files.search import files_in, header_of, is_folder, recordings_among
from bci_mtml.datasets.names import counted, listing

logger = logging.getLogger(__name__)

_PIECE = re.compile(r"(\{[^{}/]*\}|\*\*/|\*|\?|\[[^\]/]+\])")
_FIELD = re.compile(r"\{\s*(?P<title>[^\W\d][\w -]*?)\s*(?::0?(?P<width>[1-9]\d?)?(?P<digits>d)?)?\}")
_WILDCARDS = {"**/": "(?:[^/]+/)*?", "*": "[^/]*?", "?": "[^/]"}


def is_template(text: str) -> bool:
    return "{" in text or "}" in text


def read_template(template: str) -> dict[Path, dict[str, str]]:
    """The fields of each recording that fits, in natural order. A template may also end at a folder."""
    template = Path(template).as_posix()
    pattern, expression, names = _translate(template)
    fields: dict[Path, dict[str, str]] = {}
    misfits = []
    for path in map(Path, glob.iglob(pattern, recursive=True)):
        if match := re.fullmatch(expression, path.as_posix()):
            values = {name: group_name(value) for name, value in zip(names, match.groups(), strict=True)}
            fields |= dict.fromkeys(map(header_of, files_in(path) if is_folder(path) else [path]), values)
        else:
            misfits.append(str(path))
    if not fields:
        raise no_match(template, pattern, misfits)
    if misfits:
        told = counted(len(misfits), "file")
        logger.warning("%s: leaving out %s whose fields do not fit: %s.", template, told, listing(misfits))
    return {path: fields[path] for path in recordings_among(fields, template)}


def no_match(text: str, pattern: str, nearest: list[str] | None = None) -> InputError:
    """Shows what lies at the deepest level that the pattern does reach."""
    for parent in Path(pattern).parents:
        nearest = nearest or sorted(glob.glob(str(parent / "*"), recursive=True))
    found = f" The nearest are {', '.join(nearest[:3])}." if nearest else ""
    return InputError(f"{text}: no file fits this pattern.{found} Check its folders, letter case and suffix.")


def _translate(template: str) -> tuple[str, str, list[str]]:
    """As a glob, and as a regular expression with a group for each of the names. Fields take as little as they can."""
    pattern = ""
    expression = ""
    names = list[str]()
    is_open = False  # whether the last piece was a field of any length
    for index, piece in enumerate(_PIECE.split(template)):
        if index % 2 and piece.startswith("{") and (field := _FIELD.fullmatch(piece)):
            name = group if (group := column_name(field["title"])) in GROUPS else field["title"]
            if is_open and not field["width"]:
                raise InputError(
                    f"{template}: nothing says where {piece} starts. Give it, or the field before it, a length, "
                    "as in {subject:3}{session}."
                )
            length = f"{{{field['width']}}}" if field["width"] else "+?"
            if name in names:
                expression += f"(?P=field{names.index(name)})"
            else:
                expression += f"(?P<field{len(names)}>{'[0-9]' if field['digits'] else '[^/]'}{length})"
                names.append(name)
            pattern += "?*"
            is_open = not field["width"] and not field["digits"]
        elif is_template(piece):
            raise InputError(
                f"{template}: cannot read {piece!r}. Write each field as a name in braces, like {{subject}}."
            )
        elif piece:
            pattern += piece
            expression += _WILDCARDS.get(piece, "[^/]") if index % 2 else re.escape(piece)
            is_open = False
    return pattern, expression, names
