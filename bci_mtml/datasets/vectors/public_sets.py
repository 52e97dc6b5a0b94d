"""Finding, fetching and parsing the files of Isolet, CoIL 2000, Letter and USPS."""

import io
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pooch

from bci_mtml.core.errors import InputError
from bci_mtml.core.files import note_inputs, read_arrays
from bci_mtml.core.types import Array
from bci_mtml.datasets.public.downloads import fetch
from bci_mtml.datasets.vectors.user_files import check_vectors

FOLDER_VARIABLE = "BCI_MTML_DATA"
_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_ISOLET_GROUPS = (1560, 1560, 1560, 1558, 1559)  # 30 speakers x 52 letters, less three lost recordings


@dataclass(frozen=True)
class PublicSet:
    """Where a set is published, and how to read it."""

    url: str
    subfolder: str
    files: dict[str, str | None]  # name: SHA-256, where one is known
    parse: Callable[[list[Path]], dict[str, Array]]
    n_features: int
    arrays: tuple[str, ...]


def _parse_isolet(paths: list[Path]) -> dict[str, Array]:
    """Comma-separated features, then the letter as 1. to 26.; the speaker groups follow one another."""
    from unlzw3 import unlzw

    table = np.vstack([np.loadtxt(io.BytesIO(unlzw(path)), delimiter=",", ndmin=2) for path in paths])
    if len(table) != sum(_ISOLET_GROUPS):
        raise ValueError(f"{len(table)} rows where {sum(_ISOLET_GROUPS)} belong")
    task = np.repeat(np.arange(1, 6), _ISOLET_GROUPS)
    return {"X": table[:, :-1], "y": table[:, -1].astype(int), "task": task}


def _parse_coil(paths: list[Path]) -> dict[str, Array]:
    """The evaluation file lacks the last of the 86 columns, which comes in a separate file."""
    training, evaluation, last_column = (np.loadtxt(path, dtype=int, ndmin=2) for path in paths)
    return {"X": np.vstack([training, np.hstack([evaluation, last_column])])}


def _parse_letter(paths: list[Path]) -> dict[str, Array]:
    """Id, letter, next id, word, position, fold, then 16 x 8 pixels."""
    pixels = np.loadtxt(paths[0], dtype=np.uint8, usecols=range(6, 134), ndmin=2)
    return {"X": pixels, "y": np.loadtxt(paths[0], dtype=str, usecols=1, ndmin=1)}


def _parse_usps(paths: list[Path]) -> dict[str, Array]:
    """LIBSVM's format, with the digits 0 to 9 labelled 1 to 10."""
    from sklearn.datasets import load_svmlight_file

    pixels, labels = load_svmlight_file(paths[0], n_features=256, zero_based=False)
    return {"X": pixels.toarray(), "y": labels.astype(int) - 1}


SETS = {
    "isolet": PublicSet(
        f"{_UCI}/isolet",
        "isolet",
        {"isolet1+2+3+4.data.Z": None, "isolet5.data.Z": None},
        _parse_isolet,
        617,
        ("y", "task"),
    ),
    "coil": PublicSet(
        f"{_UCI}/tic-mld",
        "coil2000",
        {
            "ticdata2000.txt": "5d5bdca1be0b9a6c012b93a8c8104761201bd70f7e08764fa67f2cfb26243723",
            "ticeval2000.txt": "fddb767ff809088e8046a4136abde77807de08e1e33871d013f72d7185431ed0",
            "tictgts2000.txt": "0d15ce4120d397c0315d6c00ba29c5e59463afd9fff720d175a376a363ecb9cd",
        },
        _parse_coil,
        86,
        (),
    ),
    "letter": PublicSet(
        "https://ai.stanford.edu/~btaskar/ocr",
        "letter",
        {"letter.data.gz": "4ef9522ffeaa68cad889ad8d02ad3fca411fe6a656546c236a183866157b3b34"},
        _parse_letter,
        128,
        ("y",),
    ),
    "usps": PublicSet(
        "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass",
        "usps",
        {"usps.bz2": "3771e9dd6ba685185f89867b6e249233dd74652389f263963b3b741e994b034f"},
        _parse_usps,
        256,
        ("y",),
    ),
}


def read_public_set(name: str, folder: str | Path | None) -> dict[str, Array]:
    """A whole set: `NAME.npz` or the published files from the folder; with no folder, a download."""
    published = SETS[name]
    folder = folder or os.environ.get(FOLDER_VARIABLE)
    if not folder:
        paths = _download(published)
    elif (packed := Path(folder).expanduser() / f"{name}.npz").is_file():
        note_inputs([packed])
        return _checked(read_arrays(packed), published, packed)
    else:
        paths = _find(published, packed)
    note_inputs(paths)
    try:
        arrays = published.parse(paths)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{paths[0].parent}: {', '.join(published.files)} cannot be read as the {name} set ({error}). "
            f"Delete what is there and fetch it again from {published.url}/."
        ) from error
    return _checked(arrays, published, paths[0])


def _find(published: PublicSet, packed: Path) -> list[Path]:
    for place in (packed.parent / published.subfolder, packed.parent):
        paths = [place / file for file in published.files]
        if all(path.is_file() for path in paths):
            return paths
    raise InputError(
        f"{packed.parent} does not hold the {packed.stem} set. Put {', '.join(published.files)} from "
        f"{published.url}/ in {packed.parent / published.subfolder}, or give no folder (and unset "
        f"{FOLDER_VARIABLE}) to have it downloaded."
    )


def _download(published: PublicSet) -> list[Path]:
    cache = Path(pooch.os_cache("bci-mtml")) / published.subfolder
    return [fetch(f"{published.url}/{file}", cache / file, known_hash=sha) for file, sha in published.files.items()]


def _checked(arrays: dict[str, Array], published: PublicSet, path: Path) -> dict[str, Array]:
    check_vectors(arrays, published.arrays, path)
    if (found := arrays["X"].shape[1]) != published.n_features:
        raise InputError(
            f"{path} has {found} features, and the published set has {published.n_features}. "
            "To use other data, give the file's path in place of the set's name."
        )
    return arrays
