"""The parts of the page's state, as JSON. Their words are for the participant."""

import math
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from bci_mtml.datasets.channels import channel_key, electrodes, is_eeg
from bci_mtml.datasets.electrodes import coverage_warning
from bci_mtml.datasets.names import counted
from bci_mtml.datasets.preparation import CausalFilter, Preparation
from bci_mtml.online.decision import Decision, Fault
from bci_mtml.online.live.scheduler import LIMITS, LOST, CueScheduler, Plan
from bci_mtml.online.live.session_log import SessionLog
from bci_mtml.online.pipeline import Pipeline, State
from bci_mtml.report.patterns import electrode_places
from bci_mtml.utils.types import Array

_BAND, _DRAWN_RATE = (1.0, 40.0), 125  # Hz
_MOST_MICROVOLTS = 1e7
_MOST_CHUNKS = 200
_TEN_TEN = re.compile(r"(Fp|O)[12z]|(AF|PO)[3478z]|(F|FC|C|CP|P)[1-6z]|(F|FT|T|TP|P)[78]|TP(9|10)")

_DEMO_TRIALS = 5
_LOST_ADVICE = (
    "Check that the amplifier is on and in range, and that its program runs. This page goes on once it is back."
)


def electrode(name: str, cap: Sequence[str] = ()) -> dict[str, Any]:
    """`place` is None if the name is no position. Which it is may depend on the other names of its `cap`."""
    short, place = electrode_places(tuple(cap)).get(channel_key(name), (name, None))
    return {"name": name, "key": channel_key(name), "short": short or "?", "place": place}


def usual_positions() -> dict[str, list[float]]:
    return {name: place for name, place in electrode_places().values() if _TEN_TEN.fullmatch(name)}


class Traces:
    """The EEG channels of a stream, filtered and thinned for the eye. Those that only `earlier` had are `missing`."""

    def __init__(self, ch_names: Sequence[str], sfreq: float, earlier: "Traces | None" = None) -> None:
        self._picks = [index for index, name in enumerate(ch_names) if is_eeg(name)]
        self.names = [ch_names[index] for index in self._picks]
        self.channels = [electrode(name, self.names) for name in self.names]
        known, keys = earlier.channels + earlier.missing if earlier else [], set(map(channel_key, ch_names))
        self.missing: list[dict[str, Any]] = [channel for channel in known if channel["key"] not in keys]
        self.coverage = coverage_warning(electrodes(self.names))
        self._every, self._seen = max(1, int(sfreq // _DRAWN_RATE)), 0
        self.rate = sfreq / self._every
        self._filter = CausalFilter(Preparation(band=(_BAND[0], min(_BAND[1], 0.45 * sfreq))).sections(sfreq))
        self._chunks: deque[Array] = deque(maxlen=_MOST_CHUNKS)

    def push(self, microvolts: Array) -> None:
        self._chunks.append(microvolts[self._picks])

    def take(self) -> list[list[float]]:
        """Each channel's samples since the last call."""
        if not self._chunks or not self._picks:
            return []
        samples = np.nan_to_num(np.concatenate(self._chunks, axis=1)).clip(-_MOST_MICROVOLTS, _MOST_MICROVOLTS)
        self._chunks.clear()
        first, self._seen = -self._seen % self._every, self._seen + samples.shape[1]
        return self._filter(samples)[:, first :: self._every].round(1).tolist()


def signal(pipeline: Pipeline) -> dict[str, Any]:
    reader, newest, advice = pipeline.reader, pipeline.decision, ""
    problem = reader and reader.connection.problem
    if pipeline.state is State.SEARCHING:
        words, advice = "Looking for the amplifier" if reader else "No amplifier yet", str(problem or "")
    elif pipeline.state is State.FITTING:
        words = "Preparing the model"
    elif pipeline.state is State.LOST:
        words = f"No decisions: {Fault('lost')}"
        advice = f"{problem or LOST} {'' if reader and reader.has_ended else _LOST_ADVICE}"
    elif not newest:
        words = "Waiting for signal"
    elif newest.fault:
        words = f"No decisions: {newest.fault}"
    elif len(newest.troubles) > 2:
        words = f"{len(newest.troubles)} bad electrodes"
    else:
        words = ", ".join(map(" is ".join, newest.troubles.items()))
    return {"words": words or "Good signal", "warning": words, "advice": advice}


def decision(newest: Decision, pipeline: Pipeline) -> dict[str, Any]:
    pairs = zip(pipeline.decoder.classes_ if pipeline.decoder else (), newest.probabilities.tolist(), strict=True)
    return {name: getattr(newest, name) for name in ("time", "label", "status")} | {
        "probabilities": list(pairs),
        "evidence": list(newest.evidence.items()),
        "stillness": pipeline.decoder and pipeline.decoder.rest_progress,
    }


def check(pipeline: Pipeline, traces: Traces | None) -> dict[str, Any]:
    """The stream's channels, in the order of the traces, and then those that it has lost."""
    if not (traces and pipeline.reader and (info := pipeline.reader.info)):
        return {"channels": [], "coverage": None, "are_defaults": False}
    states, other = {}, "unknown"
    if pipeline.decoder and pipeline.state is State.DECODING:
        states, other = {channel_key(name): state for name, state in pipeline.decoder.channel_states.items()}, "unused"
    return {
        "channels": [channel | {"state": states.get(channel["key"], other)} for channel in traces.channels]
        + [channel | {"state": "missing"} for channel in traces.missing],
        "coverage": traces.coverage,
        "are_defaults": info.names_are_defaults,
    }


def cued(pipeline: Pipeline, scheduler: CueScheduler, markers: str | None) -> dict[str, Any]:
    """The usual plan is long enough for the model's window, during the imagery and at rest before the cue."""
    end = math.ceil(10 * scheduler.window[1]) / 10
    imagery, pause = max(Plan.imagery, round(end - Plan.cue, 1)), max(Plan.pause, round(end - Plan.fixation, 1))
    usual = Plan((), _DEMO_TRIALS if pipeline.simulated else Plan.trials, imagery=imagery, pause=pause)
    plan = asdict(usual) | scheduler.log.sitting.plan
    form = {
        "numbers": {key: [plan[key], low, high] for key, (_, low, high) in LIMITS.items()},
        "offered": scheduler.offered,
        "chosen": plan["classes"] or pipeline.commands,
        "markers": markers if scheduler.is_found else None,
        "ready": scheduler.is_ready,
    }
    run, lost = scheduler.run, LOST if pipeline.state is State.LOST else None
    return {"form": form, "run": run and asdict(run) | {"halted": run.halted or lost}}


def rest(pipeline: Pipeline, log: SessionLog) -> dict[str, Any]:
    decoder, n_pauses = pipeline.decoder, log.sitting.n_pauses
    rested = decoder.rested_seconds if decoder else 0
    if not (decoder and decoder.rest):
        return {"words": "Sit still first, or the ball will move while you rest.", "good": False}
    sources = [f"{rested:g} s of sitting still"] * bool(rested) + [counted(n_pauses, "pause")] * bool(n_pauses)
    if not sources:
        first = "Sit still first" if pipeline.start.continues else "Do a cued run first, and then sit still"
        return {"words": f"{first}, so that your rest is known.", "good": False}
    more = "" if rested else " If the ball moves while you rest, sit still."
    return {"words": f"Your rest was learned from {' and '.join(sources)} today.{more}", "good": True}
