"""People's power spectra in each class, and their figure with the decoder's bands. No decoder uses them.

The figure does without matplotlib, whose axes would cost seconds for a dozen people.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple

import numpy as np
import scipy  # which loads `signal` only when it is used

from bci_mtml.datasets.channels import channel_key
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import UNLABELLED, Trials
from bci_mtml.datasets.units import MICROVOLTS_PER_VOLT, is_in_volts
from bci_mtml.decoder.covariances import occupied_band
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.report import wording
from bci_mtml.utils.types import Array

NO_BANDS = "The model has no narrow bands."
_MOTOR_ELECTRODES = ("C3", "Cz", "C4")
_FEWEST_TO_AVERAGE = 8  # channels; the mean of fewer would hold much of each one's own rhythm
_SEGMENT_SECONDS = 1.0
_SHORTEST_SECONDS = 0.25
_STEP, _LOWEST, _WIDEST = 0.5, 1.0, 100.0  # Hz
_FLAT, _NOISY = 1e-4, 25.0  # times the power of the trial's median channel
_BATCH = 32  # trials
_CLASS_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_FIXED_COLOURS = {"left_hand": "#0072B2", "right_hand": "#D55E00", "rest": "#444444", UNLABELLED: "#444444"}
_LINE, _LETTER = 18, 6.8  # pixels; the second is a generous mean width
_TICK_STEPS = np.outer(10.0 ** np.arange(-3, 4), [1, 2, 5]).ravel()


@dataclass(frozen=True, eq=False, kw_only=True)
class TrialSpectra:
    """Welch's estimate for each trial and channel, over the pass band."""

    frequencies: Array  # Hz
    decibels: Array  # (trials, channels, frequencies), against 1 µV²/Hz; NaN where a channel is flat
    ch_names: tuple[str, ...]
    average_reference: bool
    filter_divided_out: bool

    @staticmethod
    def joined(parts: Sequence["TrialSpectra"]) -> "TrialSpectra":
        return replace(parts[0], decibels=np.concatenate([part.decibels for part in parts]))


class ClassSpectra(NamedTuple):
    """Means over trials in dB, on which an artefact has little pull. Without any label, the class is `UNLABELLED`."""

    frequencies: Array
    classes: list[str]
    n_trials: int
    ch_names: list[str]
    stand_ins: list[str]  # those of them that take the place of a motor electrode
    means: Array  # (classes, channels, frequencies); NaN for a channel that is always flat
    errors: Array  # standard errors, likewise; zero for a single trial
    average_reference: bool
    filter_divided_out: bool


class Rhythms(NamedTuple):
    """One person's part of the figure. It may lack the spectra or the bands."""

    title: str
    spectra: ClassSpectra | None
    bands: dict[tuple[float, float], float]  # each with its share of the metric's weight


class Size(NamedTuple):
    """The figure's width, the people in a row, and the heights of a person's spectra and bands."""

    width: int
    columns: int
    spectra: int
    bands: int


COMPACT = Size(width=912, columns=2, spectra=104, bands=32)
LARGE = Size(width=912, columns=1, spectra=160, bands=44)
BANDS_ALONE = Size(width=912, columns=3, spectra=0, bands=90)


def why_no_spectra(trials: Trials) -> str:
    """A sentence, or nothing if the trials have a spectrum."""
    if trials.kind == "covariances":
        return "No spectrum is drawn, because the trials are covariances."
    if not trials.sfreq:
        return "No spectrum is drawn, because the trials state no sampling rate."
    if trials.X.shape[2] < _SHORTEST_SECONDS * trials.sfreq:
        return f"No spectrum is drawn, because the trials are shorter than {_SHORTEST_SECONDS:g} s."
    return ""


def trial_spectra(trials: Trials, channels: Sequence[int] = ()) -> TrialSpectra:
    """For trials in microvolts or volts, against which `why_no_spectra` has nothing. By default, of all channels."""
    sfreq = float(trials.sfreq or 0)
    _, n_channels, n_samples = trials.X.shape
    channels = list(channels or range(n_channels))
    frequencies = _shown_frequencies(trials, sfreq)
    segment = min(n_samples, round(_SEGMENT_SECONDS * sfreq))
    average_reference = n_channels >= _FEWEST_TO_AVERAGE or trials.average_reference
    parts = []
    for start in range(0, len(trials), _BATCH):
        epochs = _referenced(trials.X[start : start + _BATCH], channels, average_reference)
        found, part = scipy.signal.welch(epochs, sfreq, nperseg=segment, nfft=max(segment, round(sfreq / _STEP)))
        parts.append(scipy.interpolate.make_interp_spline(found, part, k=1, axis=2)(frequencies))
    density = np.concatenate(parts)
    if is_in_volts(trials.X[:_BATCH], declared=False):
        density *= MICROVOLTS_PER_VOLT**2
    if trials.preparation:  # or the filter's lower edge would pass for a rhythm
        density /= _filter_gain(trials.preparation, sfreq, segment, frequencies)
    return TrialSpectra(
        frequencies=frequencies,
        decibels=10 * np.log10(np.where(density > 0, density, np.nan)),
        ch_names=tuple(trials.ch_names[index] if trials.ch_names else f"#{index}" for index in channels),
        average_reference=average_reference,
        filter_divided_out=trials.preparation is not None,
    )


def class_spectra(spectra: TrialSpectra, labels: Array) -> ClassSpectra:
    """At C3, Cz and C4. For each that is absent or flat, the electrode at which the classes differ most stands in."""
    classes = sorted(set(labels.tolist()) - {UNLABELLED}) or [UNLABELLED]
    groups = [np.ma.masked_invalid(spectra.decibels[labels == name]) for name in classes]
    means = np.ma.stack([group.mean(axis=0) for group in groups])
    errors = np.ma.stack([group.std(axis=0, ddof=1) / np.ma.sqrt(group.count(axis=0)) for group in groups])
    differences = means.var(axis=0).mean(axis=1).filled(-1)
    motor = [index for index in _motor_channels(spectra.ch_names) if differences[index] >= 0]
    others = [index for index in np.argsort(-differences, kind="stable") if index not in motor]
    stand_ins = sorted(others[: len(_MOTOR_ELECTRODES) - len(motor)])
    chosen = [*motor, *stand_ins]
    return ClassSpectra(
        frequencies=spectra.frequencies,
        classes=classes,
        n_trials=sum(map(len, groups)),
        ch_names=[spectra.ch_names[index] for index in chosen],
        stand_ins=[spectra.ch_names[index] for index in stand_ins],
        means=means[:, chosen].filled(np.nan),
        errors=errors[:, chosen].filled(0),
        average_reference=spectra.average_reference,
        filter_divided_out=spectra.filter_divided_out,
    )


def spectra_of(trials: Trials) -> ClassSpectra:
    """The other channels, which are most of the work, are looked at only if one of them has to stand in."""
    if len(motor := _motor_channels(trials.ch_names or ())) == len(_MOTOR_ELECTRODES):
        found = class_spectra(trial_spectra(trials, motor), trials.y)
        if not found.stand_ins:
            return found
    return class_spectra(trial_spectra(trials), trials.y)


def _motor_channels(ch_names: Sequence[str]) -> list[int]:
    keys = list(map(channel_key, ch_names))
    return [keys.index(key) for key in map(channel_key, _MOTOR_ELECTRODES) if key in keys]


def _shown_frequencies(trials: Trials, sfreq: float) -> Array:
    low, high = trials.passband or sfreq * np.array(occupied_band(trials.X) or (0, np.inf))
    if high - low > _WIDEST:
        low, high = Preparation().band
    high = min(high, sfreq / 2)
    low = min(max(low, _LOWEST), 0.99 * high)
    return np.linspace(low, high, max(3, round((high - low) / _STEP) + 1))


def _referenced(epochs: Array, channels: list[int], average_reference: bool) -> Array:
    """Those channels, with zero for a flat one. Neither that nor a noisy one enters the average reference."""
    power = epochs.var(axis=2, keepdims=True)
    usual = np.median(power, axis=1, keepdims=True)
    is_live = power > _FLAT * usual
    is_averaged = is_live & (power <= _NOISY * usual) & average_reference
    average = is_averaged.mT @ epochs / is_averaged.sum(axis=1, keepdims=True).clip(1)
    return is_live[:, channels] * (epochs[:, channels] - average)


def _filter_gain(preparation: Preparation, sfreq: float, segment: int, frequencies: Array) -> Array:
    """The band-pass filter's gain in power, blurred as a Hann window of `segment` samples blurs it."""
    cycles = np.linspace(-4, 4, 81)  # in a segment, away from each frequency
    leakage = (2 * np.sinc(cycles) + np.sinc(cycles - 1) + np.sinc(cycles + 1)) ** 2
    around = frequencies[:, None] + cycles * sfreq / segment
    _, response = scipy.signal.sosfreqz(preparation.sections(sfreq), around.ravel(), fs=sfreq)
    gain = np.abs(response).reshape(around.shape) ** (2 if preparation.causal else 4)
    return np.average(gain, axis=1, weights=leakage)


def rhythms_of(title: str, spectra: ClassSpectra | None, patterns: Patterns | None, subject: str | None) -> Rhythms:
    """With the bands of the model's `subject`, or the shared ones for a person whom it lacks."""
    if patterns is None or not patterns.bands:
        return Rhythms(title, spectra, {})
    personal = dict[str | None, Array](zip(patterns.subjects, patterns.personal_bands, strict=True))
    shares = personal.get(subject, patterns.shared_bands)
    return Rhythms(title, spectra, dict(zip(patterns.bands, shares, strict=True)))


def classes_of(people: Sequence[Rhythms]) -> list[str]:
    """In the order of their colours."""
    names = {name for person in people if person.spectra for name in person.spectra.classes}
    return sorted(names, key=lambda name: (name == UNLABELLED, name))


def caption(people: Sequence[Rhythms], no_bands: str = NO_BANDS) -> str:
    """How the spectra were taken, and what is not drawn."""
    spectra = [person.spectra for person in people if person.spectra]
    wordings = {True: "the average of the channels", False: "the recording's reference"}
    references = {wordings[one.average_reference] for one in spectra}
    sentences = [
        "Each line is a class's mean spectrum, with its standard error around it. A peak is a rhythm. The gaps "
        f"between lines are not tested. The signal is taken against {' or '.join(sorted(references))}."
    ]
    if not all(one.filter_divided_out for one in spectra):
        sentences.append("The trials came filtered, so a fall at either end may be the filter's.")
    if any(one.stand_ins and len(one.classes) > 1 for one in spectra):
        sentences.append(
            "An electrode with a star stands in for C3, Cz or C4. It is one at which the classes differ most, which "
            "flatters the gap."
        )
    if any(one.classes == [UNLABELLED] for one in spectra):
        sentences.append("Where no trial has a label, one line shows the mean of them all.")
    if len(names := classes_of(people)) > len(_CLASS_COLOURS):
        sentences.append(f"The first {len(_CLASS_COLOURS)} of {len(names)} classes are drawn.")
    bars = "The bars are the decoder's bands, each with its share of the metric's weight."
    return " ".join([*sentences, bars if any(person.bands for person in people) else no_bands])


def rhythm_figure(
    people: Sequence[Rhythms], size: Size, simulated: bool, classes: Sequence[str] = (), notes: Sequence[str] = ()
) -> str:
    """As SVG. `classes` keeps the colours alike across several figures. `notes` are lines of text for the foot."""
    from bci_mtml.report.templating import TEMPLATES

    classes = (classes or classes_of(people))[: len(_CLASS_COLOURS)]
    free = cycle(colour for colour in _CLASS_COLOURS if colour not in map(_FIXED_COLOURS.get, classes))
    colours = {name: _FIXED_COLOURS.get(name) or next(free) for name in classes}
    legend = []
    left, line = 124.0 * simulated, 0
    for name in filter(colours.get, classes_of(people)):
        label = "all trials" if name == UNLABELLED else wording.short(name, 24)
        length = 34 + _LETTER * len(label)
        if left + length > size.width:
            left, line = 0, line + 1
        legend.append((label, colours[name], round(left, 1), _LINE * line))
        left += length
    tallest = max(max(person.bands.values(), default=0) for person in people)
    return TEMPLATES.get_template("spectra.svg.jinja").render(
        people=[(person, _frequency_scales(person, size), _power_scale(person, size, colours)) for person in people],
        size=size if any(person.bands for person in people) else size._replace(bands=0),
        bar=_Scale(0, tallest, size.spectra + size.bands, size.spectra + 13),
        top=_LINE * line + 24 if left else 0,
        head=_LINE * (any(person.title for person in people) + bool(size.spectra)),
        title_length=int(size.width / size.columns / _LETTER),
        colours=colours,
        legend=legend,
        notes=notes,
        simulated=simulated,
    )


class _Scale(NamedTuple):
    """From values, `low` to `high`, to pixels."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float | Array) -> Array:
        return np.round(np.interp(value, [self.low, self.high], [self.start, self.end]), 1)

    def ticks(self, spacing: float) -> Array:
        """Round values, of which at most eight stand `spacing` pixels apart or more."""
        n_steps = np.clip(abs(self.end - self.start) // spacing, 1, 7)
        step = _TICK_STEPS[_TICK_STEPS.searchsorted((self.high - self.low) / n_steps)]
        return step * np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1)

    def points(self, across: Array, values: Array) -> str:
        """For a polyline, with this scale as the vertical one. Nothing if a value is missing."""
        pairs = zip(across.tolist(), self(values).tolist(), strict=True)
        return " ".join(f"{x:g},{y:g}" for x, y in pairs) if np.isfinite(values).all() else ""


def _frequency_scales(person: Rhythms, size: Size) -> list[_Scale]:
    """A panel for each electrode."""
    margin, gap = 44, 12
    edges = [*np.ravel(list(person.bands)), *(person.spectra.frequencies if person.spectra else ())]
    n_panels = len(person.spectra.ch_names) if person.spectra else 1
    right = size.width / size.columns - gap * (size.columns > 1)
    starts, step = np.linspace(margin, right, n_panels, endpoint=False, retstep=True)
    return [_Scale(min(edges), max(edges), round(start, 1), round(start + step - gap, 1)) for start in starts]


def _power_scale(person: Rhythms, size: Size, colours: Mapping[str, str]) -> _Scale | None:
    """A person's electrodes share it."""
    if not person.spectra:
        return None
    values = person.spectra.means[[name in colours for name in person.spectra.classes]]
    low, high = (np.nanmin(values), np.nanmax(values)) if np.isfinite(values).any() else (0, 0)
    margin = max(0.5, 0.07 * (high - low))
    return _Scale(low - margin, high + margin, size.spectra, 0)
