"""From a signal at any rate to the covariances of its windows."""

import math
from typing import NamedTuple

import numpy as np
from scipy.signal import sos2zpk, sosfilt, unit_impulse

from bci_mtml.core.types import Array
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import Trials
from bci_mtml.estimators.multitask import MultitaskDecoder
from bci_mtml.online.decoding.decision import ChannelState
from bci_mtml.online.decoding.faults import sample_faults
from bci_mtml.online.decoding.history import History
from bci_mtml.preprocessing.covariances import sample_covariances
from bci_mtml.preprocessing.spectra import TrialSpectra, trial_spectra, why_no_spectra

_LATE_CUE_SECONDS = 10
_MOST_SETTLING_SECONDS = 5
_RINGING = 1e-3  # what may be left of a disturbance when a window starts


class Window(NamedTuple):
    covariance: Array  # (views, d, d), in the amplifier's reference
    faults: dict[int, ChannelState]


class Windows:
    """The filter is designed for the signal's rate, so nothing is resampled: covariances do not depend on it."""

    def __init__(
        self, model: MultitaskDecoder, preparation: Preparation, sfreq: float, step: float, first: int, where: str
    ) -> None:
        self.sfreq = sfreq
        self._features = model._model.features
        self._ch_names = model.ch_names_
        self._preparation = preparation
        self.length = preparation.n_samples(sfreq)
        self.step = round(step * sfreq) or 1
        # Twice forwards has the gain of forwards and backwards at every frequency, and only comes later.
        passes = 1 if preparation.causal else 2
        sections = np.tile(preparation.sections(sfreq, where), (passes, 1))
        ringing = passes * math.log(_RINGING) / math.log(np.abs(sos2zpk(sections)[1]).max())
        self._settling = min(math.ceil(ringing), round(_MOST_SETTLING_SECONDS * sfreq))
        energy = sosfilt(sections, unit_impulse(self._settling)) ** 2
        lateness = 0 if preparation.causal else round(np.average(np.arange(len(energy)), weights=energy))
        self._cue_offset = (round(preparation.window[0] * sfreq) + lateness) / sfreq
        kept = self._settling + self.length + self.step + round(_LATE_CUE_SECONDS * sfreq)
        self.history = History(len(model.ch_names_ or ()), kept, sections, first)

    def ending_at(self, end: int, length: int) -> Window | None:
        """No longer than a trial's. None if there is a gap in it, or before it while the filter settles."""
        span = self.history.span(end - length - self._settling, end)
        if span.after_gap.any():
            return None
        covariance = sample_covariances(span.filtered[None, :, -length:], self._features, self.sfreq)[0]
        powers = covariance.diagonal(axis1=1, axis2=2)[: self._features.n_broad_views].sum(axis=0)[: len(span.raw)]
        return Window(covariance, sample_faults(span.raw, powers))

    def spectra_at(self, end: int) -> TrialSpectra | None:
        """Of the window that ends there, unless windows are too short to have one."""
        epoch = self.history.span(end - self.length, end).filtered[None]
        trial = Trials.of(epoch, "epochs", ch_names=self._ch_names, sfreq=self.sfreq, preparation=self._preparation)
        return None if why_no_spectra(trial) else trial_spectra(trial)

    def end_of_trial(self, cue: float, tolerance: float) -> int | str | None:
        """Where the window of the trial cued at this time ends; None until it has; or why there is no such window."""
        history = self.history
        opens = cue + self._cue_offset
        if not len(times := history.times) or times[-1] < opens:
            return None
        start = history.oldest + (nearest := int(np.abs(times - opens).argmin()))
        if start + self.length > history.count:
            return None
        if history.oldest > history.first and nearest < self._settling:
            return "it came too late"
        if abs(times[nearest] - opens) > tolerance + 1 / self.sfreq:
            return "there is no signal from that time"
        return start + self.length
