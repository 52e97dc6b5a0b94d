"""Trials that come ready cut, as arrays or `mne.Epochs`: checking them, and bringing them to a band and a rate."""

import html
import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bci_mtml.datasets.channels import bank_labels, channel_key, electrodes, is_eeg
from bci_mtml.datasets.electrodes import layout_positions
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import UNLABELLED, UNNAMED, Place, Trials, conditions_among, rows_by
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.reuse import reused
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import as_text, check_groups, check_trials, group_name

if TYPE_CHECKING:
    import mne

logger = logging.getLogger(__name__)

Band = tuple[float, float]
_SLACK = 1.15  # edges this close, as MOABB's 32 Hz is to 30, hold the same rhythms
_DRIFT_HZ = 4.0
_DRIFT_RATIO = 2  # of power densities: white noise has 1, band-passed EEG under 0.01, and raw EEG over 5
_PROBES = 16  # trials
_HEAD_RADIUS = 0.095  # metres
_SIDEWAYS = 0.8  # the least cosine between the line from C3 to C4 and the axis that points right
TRANSPOSE = "If the epochs are transposed (trials, samples, channels), pass X.transpose(0, 2, 1)."
_BAND_LIMITED = 2e-3  # rougher than band-passed EEG in time, and smoother than EEG from channel to channel


def is_near(band: Band, other: Band) -> bool:
    return holds(band, other) and holds(other, band)


def holds(band: Band, inner: Band) -> bool:
    return band[0] <= _SLACK * inner[0] and _SLACK * band[1] >= inner[1]


def probed_spectra(epochs: Array, n_probes: int) -> Array:
    """Hann periodograms of about so many of the epochs, unscaled. SciPy's are slow on many short signals."""
    probes = epochs[:: max(1, len(epochs) // n_probes)]
    window = np.hanning(epochs.shape[-1] + 1)[:-1]
    return np.abs(np.fft.rfft((probes - probes.mean(axis=-1, keepdims=True)) * window)) ** 2


def _has_drift(epochs: Array, sfreq: float) -> bool:
    """Whether slow waves outweigh the motor rhythms. A header cannot tell: `EpochsArray` always says unfiltered."""
    frequencies, density = np.fft.rfftfreq(epochs.shape[2], 1 / sfreq), probed_spectra(epochs, _PROBES)
    low, high = Preparation().band
    slow = density[..., (frequencies > 0) & (frequencies <= _DRIFT_HZ)]
    rhythms = density[..., (frequencies >= low) & (frequencies <= high)]
    return bool(slow.size and rhythms.size and np.median(slow.mean(-1) - _DRIFT_RATIO * rhythms.mean(-1)) > 0)


def at_rate(trials: Trials, sfreq: float | None) -> Trials:
    if trials.kind != "epochs" or not (sfreq and trials.sfreq) or sfreq == trials.sfreq:
        return trials
    ratio = Fraction(sfreq / trials.sfreq).limit_denominator(1000)
    return trials.with_signal(lambda X: scipy.signal.resample_poly(X, *ratio.as_integer_ratio(), axis=2), sfreq=sfreq)


def band_passed(trials: Trials, band: Band | None) -> Trials:
    """Epochs that hold more than `band` are filtered to it, with a warning.

    With no `band`, only those that still hold drift are, to the usual one: any other band was the user's choice.
    """
    if trials.kind != "epochs" or trials.preparation or not trials.sfreq:
        return trials
    wanted = band or Preparation().band
    found = trials.band or (0, trials.sfreq / 2)
    if is_near(found, wanted) or not holds(found, wanted) or wanted[1] >= trials.sfreq / 2:
        return trials
    is_declared = band and trials.band
    if not is_declared and not (found[0] < _DRIFT_HZ <= wanted[0] and _has_drift(trials.X, trials.sfreq)):
        return trials
    held = "hold {:g} to {:g} Hz".format(*found) if trials.band else "are not band-passed"
    warn(
        f"{trials.source}: the trials {held}, so each is filtered to {wanted[0]:g} to {wanted[1]:g} Hz. Filtering the "
        "recording before it is cut gives cleaner edges."
    )
    sections = Preparation(wanted).sections(trials.sfreq, trials.source)
    padding = round(trials.sfreq)
    return trials.with_signal(
        lambda X: scipy.signal.sosfiltfilt(sections, X, padlen=min(X.shape[2] - 1, padding)), band=wanted
    )


def eeg_channels(signal: Any, where: str) -> list[str]:
    """Of a recording or epochs: by type, and by name too, since most formats store no type."""
    types = dict(zip(signal.ch_names, signal.get_channel_types(), strict=True))
    if not (names := [name for name, kind in types.items() if kind in ("eeg", "csd") and is_eeg(name)]):
        found = ", ".join(f"{name} ({kind})" for name, kind in list(types.items())[:30])
        raise InputError(f"{where} has no EEG channels, only {found}. Mark them with set_channel_types.")
    return names


def good_channels(signal: Any, where: str) -> list[str]:
    names = electrodes(eeg := eeg_channels(signal, where))
    if others := [name for name in eeg if name not in names]:
        logger.warning("%s: leaving out %s, not named like electrodes (see `channels=`).", where, ", ".join(others))
    if bads := [name for name in names if name in signal.info["bads"]]:
        logger.warning("%s: leaving out %s, marked as bad.", where, ", ".join(bads))
    if len(bads) == len(names):
        raise InputError(f"{where}: every EEG channel is marked as bad. Unmark some, or name them (`channels=`).")
    return [name for name in names if name not in bads]


def in_metres(points: Mapping[str, Any]) -> dict[str, Place]:
    """Those that are positions at all, from any decimal unit. Writers put zeros, NaN or one point for the unknown."""
    real = {name: point for name, point in points.items() if np.isfinite(point).all() and np.any(point)}
    places = np.array(list(real.values()), float).reshape(-1, 3)
    if len(np.unique(places, axis=0)) < 2:
        return {}
    places *= 10 ** np.round(np.log10(_HEAD_RADIUS / np.median(np.linalg.norm(places, axis=1))))
    return {name: (x, y, z) for name, (x, y, z) in zip(real, places.tolist(), strict=True)}


def channel_positions(info: "mne.Info", names: Sequence[str], where: str) -> dict[str, Place]:
    """Of those of the `names` that have one, or else by the layout that all the channels' labels show.

    Axes that contradict the 10-20 names are some other program's.
    """
    places = in_metres({channel["ch_name"]: channel["loc"][:3] for channel in info["chs"]})
    places = places or in_metres(layout_positions(info["ch_names"]))
    by_key = {channel_key(name): place for name, place in places.items()}
    if {"C3", "C4"} <= by_key.keys() and any(key.endswith("Z") for key in by_key) and not bank_labels(list(by_key)):
        across = np.subtract(by_key["C4"], by_key["C3"])
        if across[0] < _SIDEWAYS * np.linalg.norm(across):
            logger.warning("%s: its positions do not put C4 to the right of C3, so they are ignored.", where)
            return {}
    if (
        not places
        and not bank_labels(names)
        and (alike := bank_labels(info["ch_names"]) & set(map(channel_key, names)))
    ):
        raise InputError(
            f"{where}: {', '.join(sorted(alike))} are BioSemi's labels here, and the file's labels fit several caps. "
            "Name the cap, such as biosemi64, or give a file of positions (`montage=`)."
        )
    return {name: places[name] for name in names if name in places}


def events_rise(epochs: "mne.BaseEpochs", groups: Sequence[Array] = ()) -> bool:
    """Whether the epochs are in the order of their samples, which may start anew in each of the `groups`."""
    samples = epochs.events[:, 0]
    return all((np.diff(samples[rows]) > 0).all() for rows in (rows_by(groups).values() if groups else [slice(None)]))


def fif_text(stored: str) -> str:
    """FIF stores what is beyond Latin-1 as `&#769;`, and MNE does not turn that back."""
    return html.unescape(stored) if "&#" in stored else stored


def event_names(epochs: "mne.BaseEpochs") -> list[str]:
    names = {code: fif_text(name) for name, code in epochs.event_id.items()}
    return [group_name(names[code]) for code in epochs.events[:, 2]]


def metadata_groups(epochs: "mne.BaseEpochs", where: str) -> dict[str, Array]:
    """Those of `subject`, `session` and `run` that the metadata has, whatever the case of their titles."""
    groups = {}
    for title, column in {} if epochs.metadata is None else epochs.metadata.items():
        if (name := str(title).strip().lower()) in ("subject", "session", "run"):
            if name in groups:
                raise InputError(f"{where}: the metadata has two columns for the {name}. Remove one.")
            if (blank := np.flatnonzero(column.isna())).size:
                raise InputError(f"{where}: epoch {blank[0]} has no {name} in the metadata. Fill it in.")
            groups[name] = as_text(np.array(column.tolist()))
    return groups


def metadata_conditions(epochs: "mne.BaseEpochs") -> dict[str, Array]:
    """The metadata's other columns, where they put the epochs in a few groups."""
    columns = {
        group_name(title).strip(): np.where(column.isna(), "", [group_name(value) for value in column.tolist()])
        for title, column in ({} if epochs.metadata is None else epochs.metadata).items()
        if str(title).strip().lower() not in ("subject", "session", "run")
    }
    return conditions_among(columns, np.array(event_names(epochs)))


def as_trials(
    X: Any,
    y: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    runs: ArrayLike | None = None,
    channels: Sequence[str] | None = None,
    band: Band | None = None,
) -> Trials:
    """`y`, `subjects` and `runs` replace those in the container.

    Of `mne.Epochs`, a model's `channels` are read even if they are marked as bad, and its `band` is kept.
    """
    # Whoever holds Epochs has imported MNE already. scikit-learn's splitters turn them into lists.
    parts = X if isinstance(X, list) and X else [X]
    if isinstance(X, Trials):
        trials = reused(_checked, X)
    elif "mne" in sys.modules and isinstance(parts[0], sys.modules["mne"].BaseEpochs):
        trials = band_passed(_from_epochs(parts, channels), band)
    else:
        trials = Trials.of(*check_trials(X))
    given = {"y": ("y", y), "subject": ("subjects", subjects), "run": ("runs", runs)}
    columns: dict[str, Any] = {
        column: as_text(check_groups(values, len(trials), name))
        for column, (name, values) in given.items()
        if values is not None
    }
    if not columns:
        return trials
    trials = replace(trials, **columns)
    return trials if trials.preparation else trials.with_order_judged()


def _checked(trials: Trials) -> Trials:
    columns: dict[str, Any] = {
        name: as_text(check_groups(getattr(trials, name), len(trials), name))
        for name in ("y", "subject", "session", "run")
    }
    trials = replace(trials, X=check_trials(trials.X, trials.source, trials.ch_names, trials.kind)[0], **columns)
    return trials if trials.preparation else trials.with_order_judged()  # the reader has judged what it cut


def _from_epochs(parts: list[Any], channels: Sequence[str] | None) -> Trials:
    where = "The epochs"
    info = parts[0].info
    wanted = set(map(channel_key, channels or ()))
    names = [name for name in info.ch_names if channel_key(name) in wanted]
    if len(names) < max(len(wanted), 1):
        names = list(dict.fromkeys([*good_channels(parts[0], where), *names]))
    picks = [info.ch_names.index(name) for name in names]
    signals = np.concatenate([part.get_data(picks, verbose="error") for part in parts])
    X, kind = check_trials(MICROVOLTS_PER_VOLT * signals, where, names, "epochs")
    groups = [{"y": event_names(part), **metadata_groups(part, where)} for part in parts]
    columns = {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}
    band = (info["highpass"], info["lowpass"]) if info["highpass"] else None
    conditions = metadata_conditions(parts[0]) if len(parts) == 1 else {}
    return Trials.of(
        X,
        kind,
        where,
        ch_names=tuple(names),
        sfreq=info["sfreq"],
        band=band,
        conditions=conditions,
        positions=channel_positions(info, names, where),
        in_recording_order=all(events_rise(part, list(metadata_groups(part, where).values())) for part in parts),
        **columns,
    ).with_order_judged()


def training_classes(trials: Trials, y: ArrayLike | None, has_cohort: bool = False) -> Array:
    """The classes, of the type that the caller's `y` has. Without a cohort, the trials must be enough to fit on."""
    labels = trials.y if y is None else check_groups(y, len(trials), "y")
    spellings, counts = np.unique(labels[trials.y != UNLABELLED], return_counts=True)
    names = as_text(spellings)
    # A class keeps the caller's spelling, so that predictions equal `y`, unless `y` has it in two Unicode forms.
    twins = (names[:, None] == names).sum(axis=1) > 1
    classes, merged = np.unique(np.where(twins, names, spellings) if twins.any() else spellings, return_inverse=True)
    if has_cohort:
        return classes
    counts = np.bincount(merged, counts)
    if not len(classes):
        raise InputError(f"{trials.source} has no class labels, and fitting needs them. Give y, or labelled events.")
    if len(classes) < 2:
        raise InputError(f"{trials.source} has only the class {classes[0]}. Fitting needs two or more.")
    if counts.min() < 2:
        raise InputError(
            f"{trials.source}: the class {classes[counts.argmin()]} has too few trials (1; fitting needs 2). "
            "Add trials, or leave the class out (`classes=`)."
        )
    return classes


def only_subject(trials: Trials) -> str | None:
    """The name of the one person whom the trials are of, if they give it."""
    if len(names := np.unique(trials.subject).tolist()) > 1:
        raise InputError(
            f"{trials.source} holds the subjects {', '.join(names)}, and this takes one. Pick one (`subjects=`)."
        )
    return None if names[0] == UNNAMED else names[0]


def check_orientation(trials: Trials) -> None:
    """More channels than samples is allowed, so tell time by its smoothness: EEG is band-limited."""
    _, rows, columns = trials.X.shape
    if trials.ch_names or rows <= columns:
        return
    problem = f"{trials.source} has {rows} channels and {columns} samples a trial"
    if columns > 3 and _roughness(trials.X[:8].mT) < min(_BAND_LIMITED, 0.1 * _roughness(trials.X[:8])):
        raise InputError(f"{problem}, and is smooth across channels rather than in time. {TRANSPOSE}")
    if rows > 3 * columns:
        warn(f"{problem}. {TRANSPOSE}")


def _roughness(signals: Array) -> float:
    """The share of power in the top quarter of the frequencies along the last axis."""
    power = (np.abs(np.fft.rfft(signals * np.hanning(signals.shape[-1]))) ** 2).sum(axis=(0, 1))
    return float(power[3 * len(power) // 4 :].sum() / (power.sum() or 1))
