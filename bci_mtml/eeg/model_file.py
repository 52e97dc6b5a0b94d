"""The model file: an `.npz` of plain arrays, one of which holds a JSON header. Never pickle."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bci_mtml import __version__
from bci_mtml.core.errors import InputError
from bci_mtml.core.files import read_arrays, write_arrays
from bci_mtml.core.types import Array
from bci_mtml.data.preparation import FILTER_ORDER, Preparation
from bci_mtml.eeg.alignment import Centre
from bci_mtml.eeg.parts import Person, Shared

FORMAT = "bci-mtml model"
VERSION = 1
_HEADER = "bci_mtml_model"
Part = TypeVar("Part", Shared, Person, Centre)


@dataclass(frozen=True)
class Model:
    """Everything that a fitted decoder knows."""

    classes: Array
    n_channels: int
    ch_names: tuple[str, ...] | None
    sfreq: float | None
    preparation: Preparation | None
    simulated: bool
    sources: list[str]  # the subjects behind `shared.heads`
    shared: Shared
    people: dict[str, Person]
    stranger: Person
    owner: str | None  # whom `predict` assumes; None for the stranger


def write_model(path: str | Path, model: Model, parameters: dict[str, Any]) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "parameters": parameters,
        "classes": model.classes.tolist(),
        "n_channels": model.n_channels,
        "ch_names": model.ch_names,
        "sfreq": model.sfreq,
        "preparation": model.preparation and asdict(model.preparation),
        "filter": model.preparation and {"type": "butterworth", "order": FILTER_ORDER},
        "simulated": model.simulated,
        "sources": model.sources,
        "subjects": list(model.people),
        "owner": model.owner,
    }
    text = json.dumps(header, default=lambda number: number.item())
    parts = {"shared": model.shared, "stranger": model.stranger}
    parts |= {f"subject{index}": person for index, person in enumerate(model.people.values())}
    arrays = {name: array for prefix, part in parts.items() for name, array in _flatten(prefix, part)}
    write_arrays(path, {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays})


def _flatten(prefix: str, part: Any) -> Iterator[tuple[str, Array]]:
    for field in fields(part):
        name, value = f"{prefix}.{field.name}", getattr(part, field.name)
        yield from _flatten(name, value) if is_dataclass(value) else [(name, value)]


def is_model_file(path: str | Path) -> bool:
    """By the name of the first member, which survives truncation."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return _HEADER.encode() in file.read(64)


def read_model(path: str | Path) -> tuple[Model, dict[str, Any]]:
    """The model, and the parameters of its decoder."""
    foreign = InputError(f"{path} is not a bci-mtml model, or is truncated. Make one with `bci-mtml fit`.")
    try:
        arrays = read_arrays(path)
    except InputError as error:
        raise (error if is_model_file(path) or not Path(path).is_file() else foreign) from None
    if _HEADER not in arrays:
        raise foreign
    try:
        header = json.loads(arrays[_HEADER].tobytes())
        if header["version"] > VERSION:
            raise InputError(
                f"{path} has format version {header['version']}, and this bci-mtml reads up to {VERSION}. "
                "Upgrade bci-mtml."
            )
        return _assemble(header, arrays), dict(header["parameters"])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is a damaged model ({error!r}). Copy it again, or refit.") from error


def _assemble(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    def part(kind: type[Part], prefix: str) -> Part:
        names = {field.name: f"{prefix}.{field.name}" for field in fields(kind)}
        values: dict[str, Any] = {k: part(Centre, at) if k == "centre" else arrays[at] for k, at in names.items()}
        return kind(**values)

    if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise ValueError(f"{broken[0]} is not finite")
    people = {name: part(Person, f"subject{index}") for index, name in enumerate(header["subjects"])}
    stranger, prepared = part(Person, "stranger"), header["preparation"]
    for person in [stranger, *people.values()]:  # arrays that do not fit together fail here, not in use
        person.probabilities(person.centre.logs(person.centre.mean[None])).reshape(len(header["classes"]))
    if header["owner"] not in (None, *people):
        raise KeyError(header["owner"])
    return Model(
        np.array(header["classes"]),
        header["n_channels"],
        header["ch_names"] and tuple(header["ch_names"]),
        header["sfreq"],
        prepared and Preparation(tuple(prepared["band"]), tuple(prepared["window"]), prepared["causal"]),
        header["simulated"],
        header["sources"],
        part(Shared, "shared"),
        people,
        stranger,
        header["owner"],
    )
