"""The model file: an `.npz` of plain arrays, one of which holds a JSON header. Never pickle."""

import json
from collections.abc import Iterator
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bci_mtml import __version__
from bci_mtml.core.errors import InputError
from bci_mtml.core.files import read_arrays, write_arrays
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.data.preparation import FILTER_ORDER, Preparation
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Model, Shared, SubjectModel
from bci_mtml.preprocessing.recentring import Centre

FORMAT = "bci-mtml model"
VERSION = 1
_HEADER = "bci_mtml_model"
_KEYS = {"inverse_temperature": "sharpness"}  # where the file's name for a field differs
Part = TypeVar("Part", Shared, SubjectModel, Centre)


def write_model(path: str | Path, model: Model) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "parameters": model.parameters,
        "hyperparameters": asdict(model.hyper),
        "classes": model.classes.tolist(),
        **asdict(model.acquisition),
        "filter": model.acquisition.preparation and {"type": "butterworth", "order": FILTER_ORDER},
        "sources": model.sources,
        "subjects": list(model.subjects),
        "owner": model.default_subject,
    }
    text = json.dumps(header, default=lambda number: number.item())
    parts = {"shared": model.shared, "stranger": model.population_model}
    parts |= {f"subject{index}": person for index, person in enumerate(model.subjects.values())}
    arrays = {name: array for prefix, part in parts.items() for name, array in _flatten(prefix, part)}
    write_arrays(path, {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays})


def _flatten(prefix: str, part: Any) -> Iterator[tuple[str, Array]]:
    for field in fields(part):
        name, value = f"{prefix}.{_KEYS.get(field.name, field.name)}", getattr(part, field.name)
        yield from _flatten(name, value) if is_dataclass(value) else [(name, value)]


def is_model_file(path: str | Path) -> bool:
    """By the name of the first member, which survives truncation."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return _HEADER.encode() in file.read(64)


def read_model(path: str | Path) -> Model:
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
        return _assemble(header, arrays)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is a damaged model ({error!r}). Copy it again, or refit.") from error


def _assemble(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    def part(kind: type[Part], prefix: str) -> Part:
        names = {field.name: f"{prefix}.{_KEYS.get(field.name, field.name)}" for field in fields(kind)}
        values: dict[str, Any] = {k: part(Centre, at) if k == "centre" else arrays[at] for k, at in names.items()}
        return kind(**values)

    if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise ValueError(f"{broken[0]} is not finite")
    subjects = {name: part(SubjectModel, f"subject{index}") for index, name in enumerate(header["subjects"])}
    population, prepared = part(SubjectModel, "stranger"), header["preparation"]
    hyper = Hyperparameters(**header.get("hyperparameters", {}))
    for own in [population, *subjects.values()]:  # arrays that do not fit together fail here, not in use
        own.probabilities(own.centre.logs(own.centre.mean[None]), hyper).reshape(len(header["classes"]))
    if header["owner"] not in (None, *subjects):
        raise KeyError(header["owner"])
    band = header.get("band", prepared and prepared["band"])
    acquisition = Acquisition(
        n_channels=header["n_channels"],
        ch_names=header["ch_names"] and tuple(header["ch_names"]),
        sfreq=header["sfreq"],
        preparation=prepared and Preparation(tuple(prepared["band"]), tuple(prepared["window"]), prepared["causal"]),
        band=band and tuple(band),
        simulated=header["simulated"],
    )
    return Model(
        parameters=dict(header["parameters"]),
        hyper=hyper,
        classes=np.array(header["classes"]),
        acquisition=acquisition,
        sources=header["sources"],
        shared=part(Shared, "shared"),
        subjects=subjects,
        population_model=population,
        default_subject=header["owner"],
    )
