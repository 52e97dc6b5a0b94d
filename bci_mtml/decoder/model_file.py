"""The model file: an `.npz` of plain arrays, one of which holds a JSON header. Never pickle."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from bci_mtml import __version__
from bci_mtml.core.errors import InputError
from bci_mtml.core.files import is_archive, read_archive, write_archive
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.data.preparation import FILTER_ORDER
from bci_mtml.decoder.broadband import without_bands
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Broadband, Model, Shared, SubjectModel, tangent_vectors
from bci_mtml.preprocessing.band_centre import BandCentre
from bci_mtml.preprocessing.feature_spec import FeatureSpec
from bci_mtml.preprocessing.recentring import Centre

FORMAT = "bci-mtml model"
VERSION = 3
_HEADER = "bci_mtml_model"
# The file's own keys, each with the field that it fills: renaming a field must not change the format.
_CENTRE_KEYS = ("root", "whitener", "null")
_SHARED_KEYS = {
    **{key: key for key in ("contrasts", "scatter", "metric", "root", "heads", "expected")},
    "sharpness": "inverse_temperature",
}
_SUBJECT_KEYS = {
    **{key: key for key in ("offset", "contrasts", "factor", "root", "support", "labels", "runs", "support_norms")},
    **{key: key for key in ("dual", "linear", "intercept")},
    "sharpness": "inverse_temperature",
}
_BLOCK_KEYS = ("scatter", "metric", "root", "factor")
_BLOCK_SUFFIXES = ("", ".bands")
_HYPERPARAMETER_FIELDS = {"own_subject": "subject_scatter_weight"}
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
    keys = {name: key for key, name in _HYPERPARAMETER_FIELDS.items()}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "parameters": model.parameters,
        "features": asdict(model.features),
        "hyperparameters": {keys.get(name, name): value for name, value in asdict(model.hyper).items()},
        "classes": model.classes.tolist(),
        **asdict(model.acquisition),
        "filter": model.acquisition.preparation and {"type": "butterworth", "order": FILTER_ORDER},
        "sources": model.sources,
        "subjects": list(model.subjects),
        "owner": model.default_subject,
    }
    parts: dict[str, Shared | SubjectModel] = {"shared": model.shared, "stranger": model.population_model}
    parts |= {f"subject{index}": subject for index, subject in enumerate(model.subjects.values())}
    if model.broadband:
        parts |= {"broadband.shared": model.broadband.shared, "broadband.stranger": model.broadband.population_model}
    arrays = {f"{prefix}.{key}": array for prefix, part in parts.items() for key, array in _arrays_of(part).items()}
    return header, arrays


def _arrays_of(part: Shared | SubjectModel) -> dict[str, Array]:
    arrays = {f"centre.{key}": getattr(part.centre, key) for key in _CENTRE_KEYS}
    if isinstance(part.centre, BandCentre):
        arrays |= {f"centre.bands.{key}": getattr(part.centre.bands, key) for key in _CENTRE_KEYS}
        arrays["centre.basis"] = part.centre.basis
    for key, name in (_SHARED_KEYS if isinstance(part, Shared) else _SUBJECT_KEYS).items():
        if key in _BLOCK_KEYS:
            arrays |= {key + suffix: block for suffix, block in zip(_BLOCK_SUFFIXES, getattr(part, name), strict=False)}
        else:
            arrays[key] = getattr(part, name)
    return arrays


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
        if header["version"] < 3:
            header, arrays = _as_version_3(header, arrays)
        assemble = _from_version_1 if header["version"] == 1 else model_from_archive
        return _checked(assemble(header, arrays))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is a damaged model ({error!r}). Copy it again, or refit.") from error


def model_from_archive(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    features = FeatureSpec.from_header(header["features"])

    def centre(prefix: str) -> Centre:
        return Centre(**{key: arrays[f"{prefix}.{key}"] for key in _CENTRE_KEYS})

    def fields(prefix: str, keys: dict[str, str]) -> dict[str, Any]:
        has_bands = bool(features.bands) and not prefix.startswith("broadband")
        found: dict[str, Any] = {"centre": centre(f"{prefix}.centre")}
        if has_bands:
            basis = arrays[f"{prefix}.centre.basis"]
            found["centre"] = BandCentre.around(found["centre"], basis, centre(f"{prefix}.centre.bands"))
        for key, name in keys.items():
            blocks = (arrays[f"{prefix}.{key}{suffix}"] for suffix in _BLOCK_SUFFIXES[: 1 + has_bands])
            found[name] = tuple(blocks) if key in _BLOCK_KEYS else arrays[f"{prefix}.{key}"]
        return found

    def shared_part(prefix: str) -> Broadband:
        shared = Shared(**fields(f"{prefix}shared", _SHARED_KEYS))
        return Broadband(shared, SubjectModel(**fields(f"{prefix}stranger", _SUBJECT_KEYS)))

    shared, population = shared_part("")
    stored = {_HYPERPARAMETER_FIELDS.get(key, key): value for key, value in header["hyperparameters"].items()}
    return Model(
        parameters=dict(header["parameters"]),
        features=features,
        hyper=Hyperparameters(**stored),
        classes=np.array(header["classes"]),
        acquisition=Acquisition.from_header(header),
        sources=header["sources"],
        shared=shared,
        subjects={
            name: SubjectModel(**fields(f"subject{index}", _SUBJECT_KEYS))
            for index, name in enumerate(header["subjects"])
        },
        population_model=population,
        broadband=shared_part("broadband.") if features.bands else None,
        default_subject=header["owner"],
    )


def _as_version_3(header: dict[str, Any], arrays: dict[str, Array]) -> tuple[dict[str, Any], dict[str, Array]]:
    """With the constants behind an earlier model's features and sessions."""
    rate = header["sfreq"]
    features = {
        "covariance": FeatureSpec(),
        "filter-bank": FeatureSpec(edges=(13.0, 20.0)),
        "time-delay": FeatureSpec(delay=max(1, round(0.02 * rate)) / rate if rate else 0.02),
    }[header["parameters"]["features"]]
    hyper = dict(header.get("hyperparameters", _VERSION_1))
    hyper.pop("own_class", None)
    # The sources' weights had a prior mean, which is now a part of their heads.
    mean = hyper.pop("source_weight_prior", 1.3)
    common = hyper.get("common_weight_spread", 0.4) / mean
    alone = hyper.get("source_weight_spread", 0.5) / mean
    narrowing = hyper.pop("session_weight_spread", 0.3)
    hyper |= {
        "common_weight_spread": common,
        "source_weight_spread": alone,
        "session_common_spread": narrowing * common,
        "session_source_spread": narrowing * alone,
        "trusted_labels": 0,
        "imbalance_prior": 0,
        "unknown_imbalance_prior": 0,
    }
    added = {
        "features": asdict(features),
        "array_rate": rate and (rate, None),
        "hyperparameters": hyper,
        "parameters": header["parameters"] | {"bands": None, "alpha": 1.0, "shrinkage": hyper["shrinkage"]},
    }
    return header | added, arrays | {"shared.heads": mean * arrays["shared.heads"]}


def _from_version_1(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    prefixes = [f"subject{index}" for index in range(len(header["subjects"]))]
    sources = [prefix for prefix, name in zip(prefixes, header["subjects"], strict=True) if name in header["sources"]]
    added = {"shared.contrasts": np.mean([arrays[f"{prefix}.contrasts"] for prefix in sources], axis=0)}
    for prefix in ["stranger", *prefixes]:
        added[f"{prefix}.labels"] = added[f"{prefix}.runs"] = np.zeros(len(arrays[f"{prefix}.support"]), int)
    band = header["preparation"] and header["preparation"]["band"]
    unstored = {"band": band, "average_reference": False, "array_channels": None}
    model = model_from_archive(header | unstored, arrays | added)

    def with_labels(subject: SubjectModel) -> SubjectModel:
        """Version 1 kept no labels, but a head's targets are its scores plus noise times its dual weights."""
        targets = subject.scores(subject.support, model.hyper) - subject.intercept + model.hyper.noise * subject.dual.T
        return replace(subject, labels=np.where(subject.dual.any(axis=1), targets, -np.inf).argmax(axis=1))

    return replace(model, subjects={name: with_labels(subject) for name, subject in model.subjects.items()})


def _checked(model: Model) -> Model:
    """Arrays that do not fit together fail here, not in use."""
    for subject in [model.population_model, *model.subjects.values()]:
        vector = (
            tangent_vectors(subject.centre.log_blocks(subject.centre.all_views.mean[None], 0), model.hyper)
            - subject.offset
        )
        subject.probabilities(vector, model.hyper).reshape(len(model.classes))
        np.broadcast(
            subject.dual, subject.support_norms, model.classes[subject.labels], subject.runs, subject.support[:, 0]
        )
        np.broadcast(model.heads_for(None)[:, 0], subject.linear, model.shared.contrasts)
    if model.broadband:
        _checked(without_bands(model.shared_part()))
    if model.default_subject not in (None, *model.subjects):
        raise KeyError(model.default_subject)
    return model
