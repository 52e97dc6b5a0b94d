"""The model file: an `.npz` of plain arrays, one of which holds a JSON header. Never pickle."""

import json
import os
import zlib
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from bci_mtml import __version__
from bci_mtml.datasets.acquisition import Acquisition
from bci_mtml.datasets.inputs import Band
from bci_mtml.datasets.preparation import FILTER_ORDER, Preparation
from bci_mtml.decoder.calibration import without_bands
from bci_mtml.decoder.covariances import FeatureSpec
from bci_mtml.decoder.model import Hyperparameters, Model, Shared, SubjectModel, tangent_vectors
from bci_mtml.decoder.recentring import BandCentre, Centre
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import is_archive, read_archive, write_archive
from bci_mtml.utils.spd import Blocks
from bci_mtml.utils.types import Array

VERSION = 4
_HEADER = "bci_mtml_model"
_BLOCK_SUFFIXES = ("", ".bands")
# The constants with which version 1 predicted, and which it did not store.
_VERSION_1 = {
    "shrinkage": 0.05,
    "global_power": 0.5,
    "diagonal_weight": 1.5,
    "rbf_gamma": 0.25,
    "noise": 1.5,
    "settling_confidence": 0,
}
# What every file of version 3 holds, and today's default would not stand in for.
_NEEDED_IN_VERSION_3 = {
    "parameters": "alpha bands features rank sfreq share_head share_metric shrinkage",
    "features": "bands edges delay",
    "hyperparameters": "alpha shrinkage trusted_labels unknown_imbalance_prior drift_spread",
}

Header = dict[str, Any]
Arrays = dict[str, Array]  # named after the records' fields: renaming one of those makes a new version


@dataclass(frozen=True, kw_only=True)
class _Header:
    """The types that a header must have."""

    format: Literal["bci-mtml model"]
    parameters: dict[str, Any]  # the estimator checks them
    features: FeatureSpec
    hyperparameters: Hyperparameters
    classes: list[str | int | float | bool]  # all of one kind
    acquisition: Acquisition
    sources: list[str]
    subjects: list[str]
    owner: str | None


def write_model(path: str | Path, model: Model) -> None:
    stored = _Header(
        format="bci-mtml model",
        parameters=model.parameters,
        features=model.features,
        hyperparameters=model.hyper,
        classes=model.classes.tolist(),
        acquisition=model.acquisition,
        sources=model.sources,
        subjects=list(model.subjects),
        owner=model.default_subject,
    )
    used_filter = model.acquisition.preparation and {"type": "butterworth", "order": FILTER_ORDER}
    header = {"version": VERSION, "written_by": __version__, **asdict(stored), "filter": used_filter}
    header["checksum"] = _checksum(header)
    parts: dict[str, Any] = {"shared": model.shared, "broadband": model.broadband}
    parts |= {f"subject{index}": subject for index, subject in enumerate(model.subjects.values())}
    write_archive(path, _HEADER, header, _flattened(parts))


def _checksum(header: Header) -> int:
    """Types cannot tell a lost value from one that may be null or absent."""
    content = {key: value for key, value in header.items() if key != "checksum"}
    return zlib.crc32(json.dumps(content, sort_keys=True, default=lambda value: value.tolist()).encode())


def _check_whole(header: Header, version: int) -> None:
    """The header as it was stored, before a default can take the place of a lost value."""
    if header.get("checksum", checksum := _checksum(header)) != checksum:
        raise ValueError("its header was changed")
    needed = {part: names.split() for part, names in _NEEDED_IN_VERSION_3.items() if version == 3}
    if version < 4:
        if bool(header["preparation"]) != bool(header["filter"]):
            raise ValueError("its preparation and its filter disagree")
        if header["preparation"]:
            needed["preparation"] = [field.name for field in fields(Preparation)]
    if lost := [f"{part}.{name}" for part, names in needed.items() for name in names if name not in header[part]]:
        raise ValueError(f"it lacks {lost[0]}")


def _flattened(parts: dict[str, Any]) -> Arrays:
    arrays: Arrays = {}
    for key, part in parts.items():
        if isinstance(part, Centre | Shared | SubjectModel):
            arrays |= _flattened({f"{key}.{field.name}": getattr(part, field.name) for field in fields(part)})
        elif isinstance(part, tuple):
            arrays |= {key + suffix: block for suffix, block in zip(_BLOCK_SUFFIXES, part, strict=False)}
        elif part is not None:
            arrays[key] = part
    return arrays


def _record(kind: Any, key: str, arrays: Arrays) -> Any:
    """The inverse of `_flattened`."""
    if kind is Centre and f"{key}.basis" in arrays:
        kind = BandCentre
    if kind in (Centre, BandCentre, Shared, SubjectModel):
        return kind(**{field.name: _record(field.type, f"{key}.{field.name}", arrays) for field in fields(kind)})
    return tuple(arrays[key + end] for end in _BLOCK_SUFFIXES if key + end in arrays) if kind == Blocks else arrays[key]


def is_public(name: object) -> bool:
    """Whether this stands for the public cohort. A file of that name wins."""
    return isinstance(name, str | os.PathLike) and str(name) == "public" and not Path(name).is_file()


def is_model_file(path: str | Path) -> bool:
    return is_archive(path, _HEADER)


def read_model(path: str | Path) -> Model:
    if Path(path).is_file() and not is_model_file(path):
        raise InputError(f"{path} is not a bci-mtml model, or is truncated. Make one with `bci-mtml fit`.")
    header, arrays = read_archive(path, _HEADER)
    version = header.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this bci-mtml reads up to {VERSION}. Upgrade bci-mtml."
        )
    try:
        if type(version) is not int or version < 1:
            raise ValueError(f"its version is {version!r}")
        if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
            raise ValueError(f"{broken[0]} is not finite")
        _check_whole(header, version)
        for migrate in (_from_version_1, _from_version_2, _from_version_3)[version - 1 :]:
            header, arrays = migrate(header, arrays)
        model = _assembled(msgspec.convert(header, _Header), arrays)
        return _checked(_with_labels(model) if version == 1 else model)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is a damaged model ({error!r}). Copy it again, or refit.") from error


def _assembled(header: _Header, arrays: Arrays) -> Model:
    msgspec.convert(header.parameters["bands"], list[Band] | None)
    names, signal = header.acquisition.ch_names, header.acquisition
    if names and len(names) != signal.n_channels:
        raise ValueError(f"it names {len(names)} of its {signal.n_channels} channels")
    if len({isinstance(name, str) for name in header.classes}) > 1:
        raise ValueError(f"its classes are {header.classes}")
    if f"subject{len(header.subjects)}.dual" in arrays:
        raise ValueError("a subject has no name")
    if header.owner is None and not set(header.subjects) <= set(header.sources):
        raise ValueError("it is calibrated, but does not say for whom")
    return Model(
        parameters=header.parameters,
        features=header.features,
        hyper=header.hyperparameters,
        classes=np.array(header.classes),
        acquisition=header.acquisition,
        sources=header.sources,
        shared=_record(Shared, "shared", arrays),
        broadband=_record(Shared, "broadband", arrays) if header.features.bands else None,
        subjects={name: _record(SubjectModel, f"subject{index}", arrays) for index, name in enumerate(header.subjects)},
        default_subject=header.owner,
    )


def _from_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    prefixes = [f"subject{index}" for index in range(len(header["subjects"]))]
    sources = [prefix for prefix, name in zip(prefixes, header["subjects"], strict=True) if name in header["sources"]]
    added = {"shared.contrasts": np.mean([arrays[f"{prefix}.contrasts"] for prefix in sources], axis=0)}
    for prefix in prefixes:
        added[f"{prefix}.labels"] = added[f"{prefix}.runs"] = np.zeros(len(arrays[f"{prefix}.support"]), int)
    band = header["preparation"] and header["preparation"]["band"]
    unstored = {"band": band, "average_reference": False, "array_channels": None, "hyperparameters": _VERSION_1}
    return header | unstored, arrays | added


def _with_labels(model: Model) -> Model:
    """Version 1 kept no labels, but a head's targets are its scores plus noise times its dual weights."""

    def labelled(subject: SubjectModel) -> SubjectModel:
        targets = subject.scores(subject.support, model.hyper) - subject.intercept + model.hyper.noise * subject.dual.T
        return replace(subject, labels=np.where(subject.dual.any(axis=1), targets, -np.inf).argmax(axis=1))

    return replace(model, subjects={name: labelled(subject) for name, subject in model.subjects.items()})


def _from_version_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """With the constants behind its features and sessions."""
    rate = header["sfreq"]
    features = {
        "covariance": FeatureSpec(),
        "filter-bank": FeatureSpec(edges=(13.0, 20.0)),
        "time-delay": FeatureSpec(delay=max(1, round(0.02 * rate)) / rate if rate else 0.02),
    }[header["parameters"]["features"]]
    hyper = header["hyperparameters"] | {"trusted_labels": 0, "imbalance_prior": 0, "unknown_imbalance_prior": 0}
    # The sources' weights had a prior mean, which is now a part of their heads.
    mean = hyper.get("source_weight_prior", 1.3)
    common, alone = hyper.get("common_weight_spread", 0.4) / mean, hyper.get("source_weight_spread", 0.5) / mean
    narrowing = hyper.get("session_weight_spread", 0.3)
    hyper |= {"common_weight_spread": common, "session_common_spread": narrowing * common}
    hyper |= {"source_weight_spread": alone}
    added = {
        "features": asdict(features),
        "array_rate": rate and (rate, None),
        "hyperparameters": hyper,
        "parameters": header["parameters"] | {"bands": None, "alpha": 1.0, "shrinkage": hyper["shrinkage"]},
    }
    return header | added, arrays | {"shared.heads": mean * arrays["shared.heads"]}


def _from_version_3(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """It had a record for the unknown person, one basis for everyone and every band, and no pauses."""
    renamed = {
        key.replace("broadband.shared", "broadband").replace(".sharpness", ".inverse_temperature"): array
        for key, array in arrays.items()
    }
    for key in [key for key in renamed if key.endswith(".centre.basis")]:
        renamed[key.replace("basis", "components")] = renamed[key]
        renamed[key] = np.stack([renamed[key]] * len(header["features"]["bands"]))
    for shared, stranger in {"shared": "stranger", "broadband": "broadband.stranger"}.items():
        if f"{shared}.heads" in renamed:
            renamed[f"{shared}.linear"] = renamed[f"{stranger}.linear"]
            renamed[f"{shared}.pause"] = renamed[f"{stranger}.linear"][:0]
            renamed[f"{shared}.first_inverse_temperature"] = renamed[f"{stranger}.inverse_temperature"]
    hyper = {"temperature_spread": 0.5, "cohort_scatter_trials": 1e9} | header["hyperparameters"]
    hyper["subject_scatter_weight"] = hyper.pop("own_subject", 0.3)
    acquisition = {field.name: header[field.name] for field in fields(Acquisition)}
    return header | {"hyperparameters": hyper, "acquisition": acquisition}, renamed


def _checked(model: Model) -> Model:
    """Arrays that do not fit together fail here, not in use."""
    if model.classes.dtype.hasobject or len(set(model.classes)) < max(2, len(model.classes)):
        raise ValueError(f"its classes are {model.classes}")
    for subject in [model.stranger, *model.subjects.values()]:
        logs = subject.centre.log_blocks(subject.centre.all_views.mean[None], 0)
        subject.scores(tangent_vectors(logs, model.hyper) - subject.offset, model.hyper).reshape(len(model.classes))
        np.broadcast(
            subject.dual, subject.support_norms, model.classes[subject.labels], subject.runs, subject.support[:, 0]
        )
        np.broadcast(model.heads_for(None)[:, 0], subject.linear, model.shared.contrasts)
    if model.broadband:
        _checked(without_bands(model.shared_part()))
    if model.default_subject not in (None, *model.subjects):
        raise KeyError(model.default_subject)
    return model
