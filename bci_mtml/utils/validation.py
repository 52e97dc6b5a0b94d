"""Checks on a user's trials, groups and parameters, with messages that name the place and the remedy."""

import unicodedata
from collections.abc import Callable, Collection, Sequence
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import MAX_CHANNELS, MAX_EPOCH_SAMPLES
from bci_mtml.utils.types import Array

Kind = Literal["epochs", "covariances"]
_ROUNDING = 1e-4  # relative; covers matrices stored in single precision


def check_groups(groups: ArrayLike, n_samples: int, name: str) -> Array:
    """An array with one entry a sample; a single value stands for all of them."""
    values = np.asarray(groups)
    if values.ndim == 0:
        values = np.full(n_samples, values)
    if values.shape != (n_samples,):
        raise InputError(f"{name} has the shape {values.shape}; give one entry for each of the {n_samples} samples.")
    if (missing := _is_missing(values)).any():
        raise InputError(f"{name} has no value for sample {missing.argmax()} (counting from 0). Fill it in.")
    return np.array(values.tolist()) if values.dtype == object else values


def _is_missing(values: Array) -> Array:
    if values.dtype != object:
        return values != values  # NaN and NaT
    import pandas as pd

    return pd.isna(values)


def positions_in(groups: Array, known: Sequence[object] | Array, noun: str, remedy: str) -> Array:
    """The position of each entry among the known ones. 3, 3.0 and "3" are the same."""
    position = {group_name(name): index for index, name in enumerate(known)}
    names, inverse = np.unique(groups, return_inverse=True)
    if unknown := [str(name) for name in names if group_name(name) not in position]:
        raise InputError(f"Unknown {noun} {', '.join(unknown)}: the model has {', '.join(position)}. {remedy}")
    return np.array([position[group_name(name)] for name in names])[inverse]


def as_text(groups: Array) -> Array:
    names, inverse = np.unique(groups, return_inverse=True)
    return np.array(list(map(group_name, names)), dtype=str)[inverse]


def group_name(name: object) -> str:
    """One spelling for 3 and 3.0, and for the two ways in which Unicode writes é."""
    if isinstance(name, float | np.floating):
        return str(name).removesuffix(".0")
    return unicodedata.normalize("NFC", str(name))


def check_trials(
    X: ArrayLike, where: str = "X", ch_names: Sequence[str] | None = None, kind: Kind | None = None
) -> tuple[Array, Kind]:
    """Return `X` as floats, and its kind. Unless `kind` says otherwise, square trials are covariances."""
    try:
        trials = np.asarray(X)
    except ValueError as error:
        raise InputError(f"{where}: the trials differ in shape. Cut them to one size.") from error
    if trials.dtype.kind not in "fiu":
        raise InputError(f"{where} must hold real numbers, not {trials.dtype}.")
    if trials.ndim != 3 or 0 in trials.shape:
        raise InputError(
            f"{where} has the shape {trials.shape}. Give epochs (trials, channels, samples) "
            "or covariances (trials, channels, channels); for one trial, use X[None]."
        )
    _check_sizes(trials.shape[1], trials.shape[2], where, ch_names)
    trials = trials.astype(float, copy=False)
    if not np.isfinite([trials.min(), trials.max()]).all():  # a mask would take an eighth of their memory
        trial, row, _ = np.argwhere(~np.isfinite(trials))[0]
        raise InputError(
            f"{where}: trial {trial} (counting from 0), channel {ch_names[row] if ch_names else row}, "
            "has NaN or infinite values. Drop that trial or repair the channel."
        )
    if kind is None:
        square = trials.shape[1] == trials.shape[2]
        kind = "covariances" if square and not _are_square_epochs(trials) else "epochs"
    if kind == "covariances":
        _check_symmetric(trials, where)
    return trials, kind


def _check_sizes(rows: int, columns: int, where: str, ch_names: Sequence[str] | None) -> None:
    swap = "If the epochs are transposed (trials, samples, channels), pass X.transpose(0, 2, 1)."
    if ch_names is not None and len(ch_names) != rows:
        hint = swap if len(ch_names) == columns else "Give one name for each channel."
        raise InputError(f"{where} has {rows} channels but {len(ch_names)} channel names. {hint}")
    if rows > MAX_CHANNELS:
        raise InputError(
            f"{where} has {rows} channels, and the limit is {MAX_CHANNELS}. Pick fewer (`channels=`). {swap}"
        )
    if columns > MAX_EPOCH_SAMPLES:
        raise InputError(
            f"{where} has {columns} samples a trial, and the limit is {MAX_EPOCH_SAMPLES}. "
            "Resample (`resample=250`) or shorten the window (`window=`)."
        )


def _are_square_epochs(trials: Array) -> bool:
    """Signals swing below zero and variances cannot, so many negative diagonal entries mean epochs."""
    return bool((np.diagonal(trials, axis1=1, axis2=2) < 0).mean() > 0.2) and not np.allclose(
        trials[0], trials[0].T, rtol=_ROUNDING, atol=0
    )


def _check_symmetric(matrices: Array, where: str) -> None:
    for trial, matrix in enumerate(matrices):
        if np.abs(matrix - matrix.T).max() > _ROUNDING * np.abs(matrix).max():
            raise InputError(
                f"{where}: the matrix of trial {trial} (counting from 0) is not symmetric, so it is no "
                "covariance. Compute it as E @ E.T / samples, or pass the epochs themselves."
            )


class Allowed(NamedTuple):
    wording: str
    test: Callable[[Any], bool]

    def or_none(self) -> "Allowed":
        return Allowed(f"{self.wording}, or None", lambda value: value is None or self.test(value))


def one_of(names: Collection[str]) -> Allowed:
    return Allowed(f"one of {', '.join(sorted(names))}", lambda value: isinstance(value, str) and value in names)


def whole_from(least: int) -> Allowed:
    return Allowed(f"a whole number from {least} up", lambda value: isinstance(value, Integral) and int(value) >= least)


def instance_of(wording: str, *types: type) -> Allowed:
    return Allowed(wording, lambda value: isinstance(value, types))


def _number(wording: str, test: Callable[[Any], bool]) -> Allowed:
    return Allowed(wording, lambda value: isinstance(value, Real) and test(value))


POSITIVE = _number("a number above 0", lambda value: 0 < value < np.inf)
NOT_NEGATIVE = _number("a number from 0 up", lambda value: 0 <= value < np.inf)
SHARE = _number("a number between 0 and 1", lambda value: 0 < value < 1)
BOOLEAN = instance_of("True or False", bool, np.bool_)
LISTED = Allowed("a list", lambda value: hasattr(value, "__len__") and not isinstance(value, str | bytes)).or_none()
RANDOM_STATE = instance_of("a seed or a RandomState", Integral, np.random.RandomState).or_none()


def check_parameters(estimator: Any) -> None:
    """Against the estimator's table `_allowed`, since scikit-learn's own checks are private."""
    for name, allowed in estimator._allowed.items():
        if not allowed.test(value := getattr(estimator, name)):
            kind = type(estimator).__name__
            raise InputError(f"The {name!r} parameter of {kind} must be {allowed.wording}, not {value!r}.")
