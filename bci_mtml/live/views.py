"""The parts of the page's state, as JSON."""

from dataclasses import asdict
from typing import Any

from bci_mtml.data.channels import channel_key
from bci_mtml.live.conductor import LOST, Conductor
from bci_mtml.live.models import Models
from bci_mtml.live.rig import Options, Rig
from bci_mtml.live.runs import LIMITS, Plan
from bci_mtml.live.summary import summarise
from bci_mtml.online.decision import Decision
from bci_mtml.online.defaults import FALSE_ACTIVATIONS
from bci_mtml.report.wording import count

_DEMO_TRIALS = 5
_EARLIER_DAYS = 5


def where(rig: Rig | None, options: Options) -> str:
    if not options.is_kept:
        return "Nothing is kept: give --out for that."
    return f"Recording day {rig.day.recorder.session} in {options.folder}" if rig and rig.day and rig.decoder else ""


def signal(rig: Rig | None) -> dict[str, Any]:
    if not rig or not rig.day:
        words = "Looking for the amplifier" if rig else "No amplifier yet"
    elif rig.is_preparing:
        words = "Preparing the model"
    elif not rig.decision:
        words = "Waiting for signal"
    elif rig.decision.fault:
        words = f"No decisions: {rig.decision.fault}"
    elif troubles := rig.decision.troubles:
        words = (
            ", ".join(map(" is ".join, troubles.items())) if len(troubles) < 3 else f"{len(troubles)} bad electrodes"
        )
    else:
        return {"words": "Good signal", "good": True}
    return {"words": words, "good": False}


def decision(newest: Decision, rig: Rig) -> dict[str, Any]:
    pairs = zip(rig.decoder.classes_ if rig.decoder else (), newest.probabilities.tolist(), strict=True)
    return {"time": newest.time, "label": newest.label, "status": newest.status, "probabilities": list(pairs)}


def channels(rig: Rig) -> list[dict[str, Any]]:
    """The stream's, in the order of the traces."""
    if not (rig.decoder and rig.day and (traces := rig.day.recorder.traces)):
        return []
    judged = rig.decoder.channel_states
    states = {channel_key(name): "unknown" if rig.is_lost else state for name, state in judged.items()}
    return [own | {"state": states.get(own["key"], "unused")} for own in traces.channels]


def form(rig: Rig, conductor: Conductor) -> dict[str, Any]:
    plan = asdict(conductor.plan or (Plan((), trials=_DEMO_TRIALS) if rig.simulated else Plan(())))
    return {
        "numbers": {key: [plan[key], low, high] for key, (_, low, high) in LIMITS.items()},
        "offered": conductor.offered,
        "chosen": conductor.classes,
        "markers": rig.markers,
        "ready": bool(rig.decision) and not rig.is_lost and not rig.is_preparing,
    }


def run(rig: Rig, conductor: Conductor) -> dict[str, Any] | None:
    if not (own := conductor.run):
        return None
    return {name: getattr(own, name) for name in ("classes", "phase", "label", "done", "total", "showing")} | {
        "halted": own.halted or (LOST if rig.is_lost else None),
        "right": sum(own.outcomes),
        "scored": len(own.outcomes),
    }


def rest(rig: Rig, models: Models, options: Options) -> dict[str, Any]:
    if not models.rest:
        return {"words": "This model has no rest class, so the ball will not hold still at rest.", "good": False}
    n_pauses = rig.decoder.trial_counts[models.rest] if rig.decoder else 0
    if not n_pauses and not models.continues:
        return {"words": "Do a cued run first: the decoder has yet to learn this person's rest.", "good": False}
    rate = options.decoder.get("false_activations") or FALSE_ACTIVATIONS
    aim = f"Aiming at {rate:g} false activation{'s' * (rate != 1)} a minute."
    return {"words": f"Rest was learned from {count(n_pauses, 'pause')} today. {aim}", "good": True}


def baseline(rig: Rig, conductor: Conductor) -> tuple[str, ...]:
    """What the scalp maps compare each class with."""
    decoder = rig.decoder
    return (decoder.rest,) if decoder and decoder.rest and decoder.trial_counts[decoder.rest] else conductor.classes


def maps_key(rig: Rig, conductor: Conductor) -> str:
    """It changes when the maps and the spectra do, and is empty until each class has a trial."""
    if not rig.decoder or not all(map(rig.decoder.trial_counts.get, conductor.classes)):
        return ""
    return f"{conductor.n_runs}-{rig.decoder.n_learned}-{len(conductor.learned)}"


def summary(rig: Rig, conductor: Conductor) -> dict[str, Any]:
    figures, notes = summarise(rig.day.scores if rig.day else [], conductor.classes), []
    if rig.simulated:
        notes.append("This is simulated, and says nothing about real EEG.")
    if conductor.left_out:
        notes.append(f"Left out for a bad signal: {count(conductor.left_out, 'trial')}.")
    if figures["others"]:
        notes.append(f"Not shown: {count(figures['others'], 'trial')} with another choice of classes.")
    for day, (right, total) in sorted(rig.day.earlier.items() if rig.day else ())[-_EARLIER_DAYS:]:
        notes.append(f"Day {day}: {right} of {total} right.")
    against = "rest" if len(baseline(rig, conductor)) == 1 else "the mean of the classes"
    return figures | {
        "notes": " ".join(notes),
        "maps": maps_key(rig, conductor),
        "against": against,
        "spectra": any(trial.spectra for trial in conductor.learned),
    }
