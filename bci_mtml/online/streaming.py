"""One run of `bci-mtml stream`: signal and cues in; decisions, a recording and a model out."""

import logging
from collections import deque
from pathlib import Path
from typing import TextIO

from bci_mtml.core.errors import InputError
from bci_mtml.online.decision import Decision
from bci_mtml.online.feed import RecordingDecoder
from bci_mtml.online.journal import Journal
from bci_mtml.online.outlets import DecisionOutlets, json_line
from bci_mtml.online.saving import ModelSaver
from bci_mtml.online.sources.lsl import CueSource, SignalSource
from bci_mtml.online.view import LiveView

logger = logging.getLogger(__name__)

UNLABELLED_CUE = "unlabelled"  # in --events, for a marker that starts a trial and does not tell its class
_MOST_WAITING_CUES = 1000


class Streaming:
    """Publishes under `name`. The cues' labels are learned only if there is a `model_path` to save to."""

    def __init__(
        self,
        decoder: RecordingDecoder,
        source: SignalSource,
        cues: CueSource | None,
        name: str,
        simulated: bool,
        model_path: Path | None,
    ) -> None:
        self._decoder, self._source, self._cues, self._simulated = decoder, source, cues, simulated
        self._outlets, self._journal = DecisionOutlets(name, decoder.classes_, simulated), Journal()
        self._path, self._saver = model_path, model_path and ModelSaver(decoder, model_path)
        self._cued: deque[tuple[float, str]] = deque(maxlen=_MOST_WAITING_CUES)
        self._decision: Decision | None = None

    def poll(self, lines: TextIO | None, view: LiveView | None) -> None:
        decoder = self._decoder
        for label, time in self._cues.poll() if self._cues else ():
            decoder.cue(label if self._saver and label in decoder.classes_ else None, time)
            self._cued.append((time, label))
            if decoder.recorder:
                decoder.recorder.cue(label, time)
        for decision in self._source.poll():
            self._decision = decision
            self._outlets.publish(decision)
            self._journal.note(decision)
            if lines:
                lines.write(json_line(decision, decoder.classes_, self._simulated))
                lines.flush()
        self._score()
        if self._saver:
            self._saver.update()
        if view:
            view.draw(self._decision, self._cued[-1][1] if self._cued else None)

    def close(self) -> None:
        decoder = self._decoder
        decoder.settle_cues()
        self._score()
        logger.info("%s", self._journal.summary())
        if self._saver:
            self._saver.close()
        decoder.flush()
        decoder.check_for_cues()
        if self._saver and decoder.n_learned < 2:
            raise InputError(
                f"{self._path} was not written. Calibration needs 2 trials or more, and has {decoder.n_learned}. "
                "Check the cues (--markers, --events)."
            )
        if self._saver:
            counts = decoder.trial_counts
            counts |= {UNLABELLED_CUE: count} if (count := decoder.n_learned - sum(counts.values())) else {}
            listed = ", ".join(f"{name} {count}" for name, count in counts.items())
            logger.info("Saved %s, calibrated on these trials: %s.", self._path, listed)

    def _score(self) -> None:
        """Commands against one another, whether or not the decoder was told the label."""
        classes = self._decoder.classes_
        for trial in self._decoder.take_trials():
            commands = [name for name in classes if name != self._decoder.rest]
            if trial.probabilities is not None and (label := dict(self._cued).get(trial.time)) in commands:
                shares = dict(zip(classes, trial.probabilities.tolist(), strict=True))
                self._journal.note_trial(max(commands, key=shares.__getitem__) == label)
