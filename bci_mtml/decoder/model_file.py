"""The model file: an `.npz` of plain arrays, one of which holds a JSON header. Never pickle."""

from dataclasses import asdict, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from bci_mtml import __version__
from bci_mtml.core.errors import InputError
from bci_mtml.core.files import is_archive, read_archive, write_archive
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.data.preparation import FILTER_ORDER
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Model, Shared, SubjectModel, tangent_vectors
from bci_mtml.preprocessing.recentring import Centre

FORMAT = "bci-mtml model"
VERSION = 2
_HEADER = "bci_mtml_model"
# The file's own keys, each with the field that it fills: renaming a field must not change the format.
_CENTRE_KEYS = {"centre.root": "root", "centre.whitener": "whitener", "centre.null": "null"}
_SHARED_KEYS = {
    **{key: key for key in ("contrasts", "scatter", "metric", "root", "heads", "expected")},
    "sharpness": "inverse_temperature",
}
_SUBJECT_KEYS = {
    **{key: key for key in ("offset", "contrasts", "factor", "root", "support", "labels", "runs", "support_norms")},
    **{key: key for key in ("dual", "linear", "intercept")},
    "sharpness": "inverse_temperature",
}
# The constants with which version 1 predicted, and which it did not store.
_VERSION_1 = {
    "shrinkage": 0.05,
    "global_power": 0.5,
    "diagonal_weight": 1.5,
    "rbf_gamma": 0.25,
    "noise": 1.5,
    "settling_confidence": 0,
}


def write_model(path: str | Path, model: Model) -> None:
    write_archive(path, _HEADER, *model_to_archive(model))


def model_to_archive(model: Model) -> tuple[dict[str, Any], dict[str, Array]]:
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
    parts: dict[str, Shared | SubjectModel] = {"shared": model.shared, "stranger": model.population_model}
    parts |= {f"subject{index}": own for index, own in enumerate(model.subjects.values())}
    arrays = {}
    for prefix, part in parts.items():
        keys = _SHARED_KEYS if isinstance(part, Shared) else _SUBJECT_KEYS
        for key, name in (keys | {key: f"centre.{name}" for key, name in _CENTRE_KEYS.items()}).items():
            arrays[f"{prefix}.{key}"] = attrgetter(name)(part)
    return header, arrays


def is_model_file(path: str | Path) -> bool:
    return is_archive(path, _HEADER)


def read_model(path: str | Path) -> Model:
    if Path(path).is_file() and not is_model_file(path):
        raise InputError(f"{path} is not a bci-mtml model, or is truncated. Make one with `bci-mtml fit`.")
    header, arrays = read_archive(path, _HEADER)
    try:
        if header["version"] > VERSION:
            raise InputError(
                f"{path} has format version {header['version']}, and this bci-mtml reads up to {VERSION}. "
                "Upgrade bci-mtml."
            )
        if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
            raise ValueError(f"{broken[0]} is not finite")
        return _checked(
            _from_version_1(header, arrays) if header["version"] == 1 else model_from_archive(header, arrays)
        )
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is a damaged model ({error!r}). Copy it again, or refit.") from error


def model_from_archive(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    def fields(prefix: str, keys: dict[str, str]) -> dict[str, Any]:
        centre = Centre(**{name: arrays[f"{prefix}.{key}"] for key, name in _CENTRE_KEYS.items()})
        return {"centre": centre, **{name: arrays[f"{prefix}.{key}"] for key, name in keys.items()}}

    return Model(
        parameters=dict(header["parameters"]),
        hyper=Hyperparameters(**header["hyperparameters"]),
        classes=np.array(header["classes"]),
        acquisition=Acquisition.from_header(header),
        sources=header["sources"],
        shared=Shared(**fields("shared", _SHARED_KEYS)),
        subjects={
            name: SubjectModel(**fields(f"subject{index}", _SUBJECT_KEYS))
            for index, name in enumerate(header["subjects"])
        },
        population_model=SubjectModel(**fields("stranger", _SUBJECT_KEYS)),
        default_subject=header["owner"],
    )


def _from_version_1(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    prefixes = [f"subject{index}" for index in range(len(header["subjects"]))]
    sources = [prefix for prefix, name in zip(prefixes, header["subjects"], strict=True) if name in header["sources"]]
    added = {"shared.contrasts": np.mean([arrays[f"{prefix}.contrasts"] for prefix in sources], axis=0)}
    for prefix in ["stranger", *prefixes]:
        added[f"{prefix}.labels"] = added[f"{prefix}.runs"] = np.zeros(len(arrays[f"{prefix}.support"]), int)
    band = header["preparation"] and header["preparation"]["band"]
    unstored = {"hyperparameters": _VERSION_1, "band": band, "average_reference": False, "array_channels": None}
    model = model_from_archive(header | unstored, arrays | added)

    def with_labels(own: SubjectModel) -> SubjectModel:
        """Version 1 kept no labels, but a head's targets are its scores plus noise times its dual weights."""
        targets = own.scores(own.support, model.hyper) - own.intercept + model.hyper.noise * own.dual.T
        return replace(own, labels=np.where(own.dual.any(axis=1), targets, -np.inf).argmax(axis=1))

    return replace(model, subjects={name: with_labels(own) for name, own in model.subjects.items()})


def _checked(model: Model) -> Model:
    """Arrays that do not fit together fail here, not in use."""
    for own in [model.population_model, *model.subjects.values()]:
        vector = tangent_vectors(own.centre.logs(own.centre.mean[None]), model.hyper) - own.offset
        own.probabilities(vector, model.hyper).reshape(len(model.classes))
        np.broadcast(own.dual, own.support_norms, model.classes[own.labels], own.runs, own.support[:, 0])
        np.broadcast(model.heads_for(None)[:, 0], own.linear, model.shared.contrasts)
    if model.default_subject not in (None, *model.subjects):
        raise KeyError(model.default_subject)
    return model
