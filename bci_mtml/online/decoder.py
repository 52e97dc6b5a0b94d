"""`OnlineDecoder`: push a chunk of signal, get decisions."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.channels import match_channels
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.estimator import MultitaskDecoder
from bci_mtml.decoder.session import DecoderSession
from bci_mtml.online.calibration import Calibration
from bci_mtml.online.decision import Decision, Fault
from bci_mtml.online.defaults import MAX_GAP, MEMORY, SMOOTHING, STEP, THRESHOLD
from bci_mtml.online.faults import FaultFinder, settling_samples
from bci_mtml.online.gaps import GapFinder
from bci_mtml.online.history import History

logger = logging.getLogger(__name__)

_RATE_TOLERANCE = 1e-3  # amplifiers declare rates such as 499.997 Hz
_LATE_CUE_SECONDS = 10
_MOST_SETTLING_SECONDS = 5
_MOST_PENDING_CUES = 1000


class OnlineDecoder:
    """Filter causally, decode sliding windows, follow drift, smooth, and abstain when unsure.

    The decisions do not depend on how the signal is cut into chunks. All durations are in seconds.

    Parameters
    ----------
    model : a decoder fitted on causally filtered recordings. It is left as it is.
    ch_names, sfreq : those of the signal; by default the model's. Extra channels are ignored.
    subject : one of the model's subjects; by default whom it was calibrated on, or else an unknown person.
    step : the time between decisions, rounded to whole samples.
    smoothing : the time constant of the running mean of the probabilities; 0 turns it off.
    threshold : abstain while no class is this probable; 0 always answers.
    memory : the time constant with which the centre follows drift; 0 keeps it fixed.
    max_gap : time stamps that shift by more than this, and do not catch up, mark a gap.
    """

    def __init__(
        self,
        model: MultitaskDecoder,
        *,
        ch_names: Sequence[str] | None = None,
        sfreq: float | None = None,
        subject: object = None,
        step: float = STEP,
        smoothing: float = SMOOTHING,
        threshold: float = THRESHOLD,
        memory: float = MEMORY,
        max_gap: float = MAX_GAP,
    ) -> None:
        self._ch_names, self.sfreq, preparation = _requirements(model)
        _check_range("step", step, 0.5 / self.sfreq, 60)
        _check_range("smoothing", smoothing, 0, 60)
        _check_range("threshold", threshold, 0, 1)
        _check_range("max_gap", max_gap, 1e-6, math.inf)
        self.classes_, self.threshold = tuple(map(str, model.classes_)), threshold
        self.window_samples, self.step_samples = preparation.n_samples(self.sfreq), round(step * self.sfreq) or 1
        # The centre learns from windows that do not overlap: the others would add cost and no information.
        self._adapt_every = math.ceil(self.window_samples / self.step_samples) * self.step_samples
        if memory:
            _check_range("memory, unless 0,", memory, 2 * self._adapt_every / self.sfreq, math.inf)
        self._memory = memory * self.sfreq / self._adapt_every
        self._smoothing, self._max_gap, self._cue_offset = smoothing, max_gap, preparation.window[0]

        sections = preparation.sections(self.sfreq)
        self._settling = settling_samples(sections, round(_MOST_SETTLING_SECONDS * self.sfreq))
        spare = self.step_samples + round(_LATE_CUE_SECONDS * self.sfreq)
        self._history = History(len(self._ch_names), self._settling + self.window_samples + spare, sections)
        self._session = model.start_session(subject, memory=self._memory or math.inf)
        self._find_fault = FaultFinder(
            self._ch_names, cast(DecoderSession, self._session).channel_powers(len(self._ch_names))
        )
        self._calibration = Calibration(model, subject, len(self._ch_names), self.window_samples)
        self._cues: list[tuple[float, str]] = []
        self._last: Decision | None = None
        self._gaps = GapFinder(self.sfreq, max_gap)
        self._next_end, self._skipped = self.window_samples, 0
        self.connect(self._ch_names if ch_names is None else ch_names, self.sfreq if sfreq is None else sfreq)

    def connect(self, ch_names: Sequence[str], sfreq: float, where: str = "The signal") -> None:
        """Take the following chunks from a source with these channels. No window spans the change."""
        if not abs(sfreq / self.sfreq - 1) <= _RATE_TOLERANCE:
            rate = f"is sampled at {sfreq:g} Hz" if sfreq else "has no regular sampling rate"
            refit = f", or fit the model with `resample={sfreq:g}`" if sfreq else ""
            raise InputError(
                f"{where} {rate}, and the model needs {self.sfreq:g} Hz. Set the amplifier to that{refit}."
            )
        self._picks = np.array(match_channels(self._ch_names, ch_names, where))
        self._n_channels = len(ch_names)
        self.mark_gap()

    def mark_gap(self) -> None:
        """Say that samples are missing before the next chunk. With time stamps, gaps are found unaided."""
        self._gaps.mark()

    @property
    def n_samples(self) -> int:
        """How many have been pushed."""
        return self._history.count

    def push(self, chunk: ArrayLike, times: ArrayLike | None = None, *, newest_only: bool = False) -> list[Decision]:
        """Take the next (channels, samples), in microvolts or volts, and return the decisions now due.

        `times` holds each sample's time stamp; by default it is its number over the sampling rate.
        With `newest_only`, all but the last decision are skipped. Recentring and calibration still go on.
        """
        samples, stamps = self._checked(chunk, times)
        if not len(stamps):
            return []
        after_gap, decisions, done = self._gaps(stamps), [], 0
        while done < len(stamps):
            part = slice(done, min(len(stamps), done + self._next_end - self.n_samples))
            self._history.append(samples[:, part], stamps[part], after_gap[part])
            done = part.stop
            if self.n_samples == self._next_end:
                self._next_end += self.step_samples
                decisions += self._on_window(skip=newest_only and len(stamps) - done >= self.step_samples)
        return decisions

    def cue(self, label: object, time: float) -> None:
        """Learn from the trial cued at `time`, on the clock of `push`, once its window has arrived."""
        if str(label) not in self.classes_:
            raise InputError(f"Unknown class {label}: the model has {', '.join(self.classes_)}.")
        if not math.isfinite(time):
            raise InputError(f"The cue {label} has the time {time}; give a number of seconds.")
        if len(self._cues) == _MOST_PENDING_CUES:
            self._drop(*self._cues.pop(0), f"{_MOST_PENDING_CUES} cues are waiting for their signal")
        self._cues.append((time, str(label)))

    @property
    def trial_counts(self) -> dict[str, int]:
        """The calibration trials collected so far, by class."""
        return self._calibration.counts()

    def personal_model(self) -> MultitaskDecoder:
        """The model calibrated on every cued trial that is complete."""
        self._collect_trials()
        return self._calibration.fit()

    def _checked(self, chunk: ArrayLike, times: ArrayLike | None) -> tuple[Array, Array]:
        samples = np.asarray(chunk)
        if samples.ndim != 2 or len(samples) != self._n_channels or samples.dtype.kind not in "fiu":
            raise InputError(
                f"The chunk holds {samples.dtype} in the shape {samples.shape}. Give numbers in the shape "
                f"({self._n_channels} channels, samples); if it is transposed, pass chunk.T."
            )
        count = samples.shape[1]
        if times is None:
            stamps = np.arange(self.n_samples, self.n_samples + count) / self.sfreq
        elif (stamps := np.asarray(times, float)).shape != (count,) or not np.isfinite(stamps).all():
            raise InputError(f"times must hold one finite number for each of the chunk's {count} samples.")
        return samples[self._picks].astype(float, copy=False), stamps

    def _on_window(self, skip: bool) -> list[Decision]:
        adapt = bool(self._memory) and (self.n_samples - self.window_samples) % self._adapt_every == 0
        decisions = []
        if skip:
            self._skipped += 1
            if adapt and not isinstance(window := self._window(self.n_samples), Fault):
                self._probabilities(window, adapt)
        else:
            self._last = self._decide(adapt)
            decisions.append(replace(self._last, skipped=self._skipped) if self._skipped else self._last)
            self._skipped = 0
        # Only now, so that the decision at the end of a trial has not seen that trial's label.
        if self._cues and self._collect_trials() and self._calibration.is_due:
            self._session = self._calibration.fit().start_session(memory=self._memory or math.inf)
        return decisions

    def _window(self, end: int) -> Array | Fault:
        span = self._history.span(end - self.window_samples - self._settling, end)
        return self._find_fault(span) or span.filtered[:, -self.window_samples :]

    def _probabilities(self, window: Array, adapt: bool) -> Array:
        return self._session._classify(Trials.of(window[None], "epochs"), adapt).probabilities[0]

    def _decide(self, adapt: bool) -> Decision:
        end, last = self.n_samples, self._last
        time, window = float(self._history.span(end - 1, end).times[0]), self._window(end)
        if isinstance(window, Fault):
            return Decision.at_fault(window, end, time, len(self.classes_))
        smoothed = own = self._probabilities(window, adapt)
        if self._smoothing and last and not last.fault:
            kept = math.exp((last.end - end) / (self._smoothing * self.sfreq))
            smoothed = kept * last.probabilities + (1 - kept) * own
        sure = smoothed.max() >= self.threshold
        return Decision(
            end=end,
            time=time,
            label=self.classes_[smoothed.argmax()] if sure else None,
            status="ok" if sure else "unsure",
            probabilities=smoothed,
            window_probabilities=own,
        )

    def _collect_trials(self) -> bool:
        """Settle each cue whose window has passed; True if there was one."""
        oldest, waiting = self._history.oldest, []
        times = self._history.span(oldest, self.n_samples).times
        if not len(times):
            return False
        for time, label in self._cues:
            opens = time + round(self._cue_offset * self.sfreq) / self.sfreq
            start = oldest + int(np.abs(times - opens).argmin())
            if start + self.window_samples > self.n_samples:
                waiting.append((time, label))
            elif oldest and start - self._settling < oldest:
                self._drop(time, label, "it came too late")
            elif abs(times[start - oldest] - opens) > min(self._max_gap, 1) + 1 / self.sfreq:
                self._drop(time, label, "there is no signal from that time")
            elif isinstance(window := self._window(start + self.window_samples), Fault):
                self._drop(time, label, f"its window has {window}")
            else:
                self._calibration.add(window, label)
        settled, self._cues = len(waiting) < len(self._cues), waiting
        return settled

    @staticmethod
    def _drop(time: float, label: str, reason: str) -> None:
        logger.warning("The cue %s at %.2f s is left out of the calibration: %s.", label, time, reason)


def _requirements(model: MultitaskDecoder) -> tuple[tuple[str, ...], float, Preparation]:
    check_is_fitted(model)
    remedy = (
        "Fit it on continuous recordings with `bci-mtml fit DATA --causal`, "
        "or on load_trials(DATA, preparation=Preparation(causal=True))."
    )
    names, sfreq, preparation = model.ch_names_, model.sfreq_, model.preparation_
    if not (names and sfreq and preparation):
        needs = {"channel names": names, "sampling rate": sfreq, "filter and window": preparation}
        lacking = ", ".join(need for need, value in needs.items() if not value)
        raise InputError(f"The model cannot decode a stream: it does not know its {lacking}. {remedy}")
    if not preparation.causal:
        raise InputError(f"The model was fitted with a two-way filter, which a stream cannot have. {remedy}")
    return tuple(names), float(sfreq), preparation


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be {allowed}, not {value:g}.")
