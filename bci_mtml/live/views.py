"""The parts of the page's state, as JSON."""

from dataclasses import asdict, replace
from typing import Any

from bci_mtml.data.channels import channel_key
from bci_mtml.live.runs import LIMITS, Plan, Run
from bci_mtml.live.scalp import Traces
from bci_mtml.live.scheduler import LOST, CueScheduler
from bci_mtml.live.summary import summarise
from bci_mtml.online.decoding.decision import Decision, Fault
from bci_mtml.online.defaults import FALSE_ACTIVATIONS
from bci_mtml.online.pipeline import Pipeline, State
from bci_mtml.online.sinks.recorder import Recorder
from bci_mtml.report.wording import count

_DEMO_TRIALS = 5
_EARLIER_DAYS = 5


def where(recorder: Recorder, is_kept: bool) -> str:
    if not is_kept:
        return "Nothing is kept: give --out for that."
    return f"Recording day {recorder.session} in {recorder.folder}" if recorder.n_runs else ""


def signal(pipeline: Pipeline) -> dict[str, Any]:
    if pipeline.state is State.SEARCHING:
        words = "Looking for the amplifier" if pipeline.reader else "No amplifier yet"
    elif pipeline.state is State.FITTING:
        words = "Preparing the model"
    elif pipeline.state is State.LOST:
        words = f"No decisions: {Fault('lost')}"
    elif not pipeline.decision:
        words = "Waiting for signal"
    elif pipeline.decision.fault:
        words = f"No decisions: {pipeline.decision.fault}"
    elif troubles := pipeline.decision.troubles:
        words = (
            ", ".join(map(" is ".join, troubles.items())) if len(troubles) < 3 else f"{len(troubles)} bad electrodes"
        )
    else:
        return {"words": "Good signal", "good": True}
    return {"words": words, "good": False}


def decision(newest: Decision, pipeline: Pipeline) -> dict[str, Any]:
    pairs = zip(pipeline.decoder.classes_ if pipeline.decoder else (), newest.probabilities.tolist(), strict=True)
    return {"time": newest.time, "label": newest.label, "status": newest.status, "probabilities": list(pairs)}


def channels(pipeline: Pipeline, traces: Traces | None) -> list[dict[str, Any]]:
    """The stream's, in the order of the traces."""
    if not (pipeline.decoder and traces):
        return []
    judged, is_lost = pipeline.decoder.channel_states, pipeline.state is State.LOST
    states = {channel_key(name): "unknown" if is_lost else state for name, state in judged.items()}
    return [channel | {"state": states.get(channel["key"], "unused")} for channel in traces.channels]


def form(pipeline: Pipeline, scheduler: CueScheduler, markers: str | None) -> dict[str, Any]:
    usual = Plan.usual(pipeline.start.preparation.window)
    plan = asdict(scheduler.plan or (replace(usual, trials=_DEMO_TRIALS) if pipeline.simulated else usual))
    return {
        "numbers": {key: [plan[key], low, high] for key, (_, low, high) in LIMITS.items()},
        "offered": scheduler.offered,
        "chosen": scheduler.classes,
        "markers": markers,
        "ready": scheduler.is_ready,
    }


def run(pipeline: Pipeline, current: Run | None) -> dict[str, Any] | None:
    if not current:
        return None
    return {name: getattr(current, name) for name in ("classes", "phase", "label", "done", "total", "showing")} | {
        "halted": current.halted or (LOST if pipeline.state is State.LOST else None),
        "right": sum(current.outcomes),
        "scored": len(current.outcomes),
    }


def rest(pipeline: Pipeline) -> dict[str, Any]:
    if not pipeline.rest:
        return {"words": "This model has no rest class, so the ball will not hold still at rest.", "good": False}
    n_pauses = pipeline.decoder.trial_counts[pipeline.rest] if pipeline.decoder else 0
    if not n_pauses and not pipeline.start.continues:
        return {"words": "Do a cued run first: the decoder has yet to learn this person's rest.", "good": False}
    rate = pipeline.decoder_options.get("false_activations") or FALSE_ACTIVATIONS
    aim = f"Aiming at {rate:g} false activation{'s' * (rate != 1)} a minute."
    return {"words": f"Rest was learned from {count(n_pauses, 'pause')} today. {aim}", "good": True}


def baseline(pipeline: Pipeline, scheduler: CueScheduler) -> tuple[str, ...]:
    """What the scalp maps compare each class with."""
    decoder = pipeline.decoder
    return (decoder.rest,) if decoder and decoder.rest and decoder.trial_counts[decoder.rest] else scheduler.classes


def maps_key(pipeline: Pipeline, scheduler: CueScheduler) -> str:
    """It changes when the maps and the spectra do, and is empty until each class has a trial."""
    if not pipeline.decoder or not all(map(pipeline.decoder.trial_counts.get, scheduler.classes)):
        return ""
    return f"{scheduler.n_runs}-{pipeline.decoder.n_learned}-{len(scheduler.learned)}"


def summary(pipeline: Pipeline, scheduler: CueScheduler) -> dict[str, Any]:
    figures, notes = summarise(scheduler.log.scores, scheduler.classes), []
    if pipeline.simulated:
        notes.append("This is simulated, and says nothing about real EEG.")
    if scheduler.left_out:
        notes.append(f"Left out for a bad signal: {count(scheduler.left_out, 'trial')}.")
    if figures["others"]:
        notes.append(f"Not shown: {count(figures['others'], 'trial')} with another choice of classes.")
    for day, (right, total) in sorted(scheduler.log.earlier.items())[-_EARLIER_DAYS:]:
        notes.append(f"Day {day}: {right} of {total} right.")
    against = "rest" if len(baseline(pipeline, scheduler)) == 1 else "the mean of the classes"
    return figures | {
        "notes": " ".join(notes),
        "maps": maps_key(pipeline, scheduler),
        "against": against,
        "spectra": any(trial.spectra for trial in scheduler.learned),
    }
