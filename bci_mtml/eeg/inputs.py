"""Arrays, `mne.Epochs` and `Trials` as one checked batch, conformed to a model's channels."""

import sys
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.core.errors import InputError
from bci_mtml.core.groups import check_groups, positions_in
from bci_mtml.core.types import Array
from bci_mtml.core.validation import Kind, check_trials
from bci_mtml.data.channels import match_channels
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import UNLABELLED, Trials

_BAND_LIMITED = 2e-3  # rougher than band-passed EEG in time, and smoother than EEG from channel to channel
_TRANSPOSE = "If the epochs are transposed (trials, samples, channels), pass X.transpose(0, 2, 1)."


@dataclass(frozen=True)
class Batch:
    """Trials, and whatever their container says of them."""

    X: Array
    kind: Kind
    source: str = "X"
    y: Array | None = None
    subjects: Array | None = None
    runs: Array | None = None
    ch_names: tuple[str, ...] | None = None
    sfreq: float | None = None
    preparation: Preparation | None = None
    simulated: bool = False

    def told(self, **columns: ArrayLike | None) -> "Batch":
        """With the caller's `y`, `subjects` or `runs`, where given, in place of the container's."""
        given: dict[str, Any] = {
            name: check_groups(values, len(self.X), name) for name, values in columns.items() if values is not None
        }
        return replace(self, **given)

    def without_labels(self) -> "Batch":
        return replace(self, y=None)

    def codes(self, classes: Array) -> Array:
        """Each trial's position among `classes`, or −1 where it has no label."""
        codes, labelled = np.full(len(self.X), -1), self.labelled()
        if self.y is not None and labelled.any():
            remedy = "Rename it (`events=`), or leave it out (`classes=`)."
            codes[labelled] = positions_in(self.y[labelled], classes, "class", remedy)
        return codes

    def labelled(self) -> Array:
        if self.y is None:
            return np.zeros(len(self.X), bool)
        return self.y != UNLABELLED if self.y.dtype.kind == "U" else np.ones(len(self.X), bool)


def read_batch(X: Any) -> Batch:
    if isinstance(X, Trials):
        data, kind = check_trials(X.X, X.source, X.ch_names, X.kind)
        return Batch(
            data,
            kind,
            X.source,
            X.y,
            X.subject,
            X.session_runs(),
            X.ch_names,
            X.sfreq,
            X.preparation,
            X.simulated,
        )
    # Whoever holds Epochs has imported MNE already. scikit-learn's splitters turn them into lists.
    parts = X if isinstance(X, list) and X else [X]
    if "mne" in sys.modules and isinstance(parts[0], sys.modules["mne"].BaseEpochs):
        return _from_epochs(parts)
    return Batch(*check_trials(X))


def _from_epochs(parts: list[Any]) -> Batch:
    import pandas as pd

    first = parts[0]
    names = tuple(
        n for n, kind in zip(first.ch_names, first.get_channel_types(), strict=True) if kind in ("eeg", "csd")
    )
    if not names:
        raise InputError("The epochs have no EEG channel. Mark some with epochs.set_channel_types.")
    signals = np.concatenate([part.get_data(picks=list(names), verbose="error") for part in parts])
    data, kind = check_trials(1e6 * signals, "The epochs", names, "epochs")
    event_names = [{code: name for name, code in part.event_id.items()} for part in parts]
    y = np.array([own[code] for part, own in zip(parts, event_names, strict=True) for code in part.events[:, 2]])
    table = pd.DataFrame() if first.metadata is None else pd.concat([part.metadata for part in parts])
    levels = table[[column for column in ("session", "run") if column in table]]
    runs = np.array(["/".join(map(str, row)) for row in levels.to_numpy()]) if levels.shape[1] else None
    batch = Batch(data, kind, "The epochs", y, None, runs, names, first.info["sfreq"])
    return batch.told(subjects=table.get("subject"))


def conform(batch: Batch, ch_names: tuple[str, ...] | None, n_channels: int) -> Batch:
    """The batch with a model's channels in the model's order: by name if both have names."""
    if ch_names and batch.ch_names and ch_names != batch.ch_names:
        order = match_channels(ch_names, batch.ch_names, batch.source)
        picked = batch.X[:, order]
        return replace(batch, X=picked[:, :, order] if batch.kind == "covariances" else picked, ch_names=ch_names)
    if batch.X.shape[1] != n_channels:
        remedy = _TRANSPOSE if batch.X.shape[2] == n_channels else "Give the same channels in the same order."
        raise InputError(f"{batch.source} has {batch.X.shape[1]} channels, and the model has {n_channels}. {remedy}")
    return batch


def check_orientation(batch: Batch) -> None:
    """More channels than samples is allowed, so tell time by its smoothness: EEG is band-limited."""
    _, rows, columns = batch.X.shape
    if batch.ch_names or rows <= columns:
        return
    problem = f"{batch.source} has {rows} channels and {columns} samples a trial"
    if columns > 3 and _roughness(batch.X[:8].mT) < min(_BAND_LIMITED, 0.1 * _roughness(batch.X[:8])):
        raise InputError(f"{problem}, and is smooth across channels rather than in time. {_TRANSPOSE}")
    if rows > 3 * columns:
        warnings.warn(f"{problem}. {_TRANSPOSE}", stacklevel=3)


def _roughness(signals: Array) -> float:
    """The share of power in the top quarter of the frequencies along the last axis."""
    power = (np.abs(np.fft.rfft(signals * np.hanning(signals.shape[-1]))) ** 2).sum(axis=(0, 1))
    return float(power[3 * len(power) // 4 :].sum() / (power.sum() or 1))


def read_training(
    X: Any, y: ArrayLike | None, subjects: ArrayLike | None, runs: ArrayLike | None
) -> tuple[Batch, Array, Array]:
    """The batch, its classes, and each trial's class as an integer, −1 where it has no label."""
    batch = read_batch(X).told(y=y, subjects=subjects, runs=runs)
    check_orientation(batch)
    labelled = batch.labelled()
    if batch.y is None or not labelled.any():
        raise InputError(f"{batch.source} has no class labels, and fitting needs them. Give y, or labelled events.")
    classes, counts = np.unique(batch.y[labelled], return_counts=True)
    if len(classes) < 2:
        raise InputError(f"{batch.source} has only the class {classes[0]}. Fitting needs two or more.")
    if counts.min() < 2:
        raise InputError(
            f"{batch.source}: the class {classes[counts.argmin()]} has too few trials (1; fitting needs 2). "
            "Add trials, or leave the class out (`classes=`)."
        )
    return batch, classes, batch.codes(classes)
