"""The figures of free control in docs/results.md: python -m benchmarks.control FOLDER BENCHMARK [--figure FILE]

FOLDER is MNE's data folder, or any other above the PhysioNet files S001R01.edf to S008R14.edf.
"""

import argparse
import logging
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from bci_mtml import MultitaskDecoder, SignalWarning
from bci_mtml.online import OnlineDecoder
from bci_mtml.online.commands import CommandRule, Selector
from bci_mtml.online.defaults import FALSE_ACTIVATIONS, SMOOTHING, STEP, THRESHOLD
from bci_mtml.online.simulated import DECODER_SETTINGS, SimulatedCohort, SimulatedSubject
from bci_mtml.utils.types import Array
from benchmarks.online import CAUSAL, COMMANDS, RUNS, SFREQ, WITH_REST, cohorts, load_runs, recording, rotations

DESIGN_RUNS = (6, 10, 14), (3, 7, 11)  # imagined hands and feet; executed left and right hand
ACCEPTED = (0.5, 1, FALSE_ACTIVATIONS, 3, 5)
SITTING = 30  # seconds
CLEAR = 2.0  # seconds into a stretch, from which a window lies wholly in it
FIRST_ANSWER = 1.5  # seconds after a cue
CUE_END = 4.1


class Stretch(NamedTuple):
    kind: str  # "rest", "pause", "cue" or "hold"
    start: float
    end: float
    label: str = ""


Part = tuple[Array, list[Stretch]]  # a signal, and the stretches of it that are scored


def cued_run(folder: Path, subject: int, run: int) -> Part:
    data, marks = recording(folder, subject, run)
    labels = [COMMANDS.get(event, "") for event in marks.description]
    stretches = zip(labels, marks.onset, marks.onset + marks.duration, strict=True)
    return data, [Stretch("cue" if label else "pause", start, end, label) for label, start, end in stretches]


def true_rest(folder: Path, subject: int, is_design: bool) -> Part:
    """Run 1, of which the second half is scored. For the design, the halves change places."""
    data = recording(folder, subject, 1)[0][:, : 2 * SITTING * SFREQ]
    return joined(np.split(data, 2, axis=1)[::-1]) if is_design else data, [Stretch("rest", SITTING, 2 * SITTING)]


def long_holds(cued: Part) -> Part:
    """PhysioNet has none. Each is a pause, its cue, and the imagery of the next two cues of that class: 11.3 s."""
    data, stretches = cued
    pieces: list[Array] = []
    holds = []
    for label in [*COMMANDS.values()] * 2:
        first, *others = [cue for cue in stretches if cue.label == label][3 * (len(holds) // 2) :][:3]
        spans = [(first.start - CUE_END, first.start + CUE_END)]
        spans += [(cue.start + CAUSAL.window[0], cue.start + CUE_END) for cue in others]
        start = sum(piece.shape[1] for piece in pieces) / SFREQ + CUE_END
        pieces += [data[:, round(begin * SFREQ) : round(end * SFREQ)] for begin, end in spans]
        holds.append(Stretch("hold", start, sum(piece.shape[1] for piece in pieces) / SFREQ, label))
    return joined(pieces), holds


def joined(pieces: Sequence[Array]) -> Array:
    """Each piece starts where the last ended, so that the filter meets no step."""
    return np.hstack([np.diff(piece, prepend=piece[:, :1]) for piece in pieces]).cumsum(axis=1)


@dataclass
class Stream:
    """One pass through an `OnlineDecoder`. The rule's other settings are tried on the scores of that pass."""

    classes: tuple[str, ...]
    window: float
    is_known: bool
    times: Array
    labels: Array  # "" for no command
    readings: list[tuple[Array, Array] | None]  # the probabilities and scores, unless there was a fault
    stretches: list[Stretch]

    @classmethod
    def of(cls, model: MultitaskDecoder, parts: Iterable[Part], **settings: Any) -> "Stream":
        online = OnlineDecoder(model, **settings)
        times = []
        labels = []
        readings = []
        stretches = []
        for data, scored in parts:
            online.mark_gap()
            stretches += [
                one._replace(start=one.start + online.seconds, end=one.end + online.seconds) for one in scored
            ]
            for start in range(0, data.shape[1], online.step_samples):
                for decision in online.push(data[:, start : start + online.step_samples]):
                    shares = decision.window_probabilities
                    times.append(decision.end / SFREQ)
                    labels.append(decision.label or "")
                    readings.append(None if shares is None else (shares, online._model.scores_of(shares)))
        window = online.window_samples / SFREQ
        return cls(
            online.classes_, window, model.subject_ is not None, np.array(times), np.array(labels), readings, stretches
        )

    def score(self, accepted: float | None = None, sitting: float = 0, threshold: float = 0) -> pd.DataFrame:
        """Without `accepted`, the most probable class is chosen if it reaches the threshold."""
        rule = CommandRule(self.classes, "rest", accepted, self.window, self.is_known) if accepted else None
        selector = Selector(SMOOTHING, rule)
        if rule:
            rule.sit_still(sitting)
        chosen = [
            selector(*reading, elapsed, threshold).position if reading else selector.reset(elapsed)
            for reading, elapsed in zip(self.readings, np.diff(self.times, prepend=0), strict=True)
        ]
        names = [name if name != "rest" else "" for name in self.classes]
        return outcomes(self.times, np.array(["" if one is None else names[one] for one in chosen]), self.stretches)


def outcomes(times: Array, labels: Array, stretches: Iterable[Stretch]) -> pd.DataFrame:
    """A row for each stretch. A command that lasts into a pause counts as a false one."""
    rows = []
    for kind, start, end, label in stretches:
        inside = (times >= start + {"pause": CLEAR, "cue": FIRST_ANSWER}.get(kind, 0)) & (times <= end)
        said = labels[inside]
        row = {"kind": kind, "minutes": inside.sum() * STEP / 60}
        row |= {"starts": ((said != "") & (said != np.r_[[""], said[:-1]])).sum(), "busy": (said != "").sum()}
        if kind == "cue":
            row["wrong"] = bool(row["busy"]) and said[said != ""][0] != label
        row["right"] = bool(label) and label in said and not row.get("wrong")
        if row["right"]:
            first = int((said == label).argmax())
            held = said[first:] == label
            row |= {"delay": times[inside][first] - start, "held": held.mean(), "drops": (held[:-1] > held[1:]).sum()}
        rows.append(row)
    return pd.DataFrame(rows)


def summary(tables: Iterable[pd.DataFrame]) -> dict[str, float]:
    found = {}
    for kind, rows in pd.concat(tables).groupby("kind", sort=False):
        rows = rows.reindex(columns=["minutes", "starts", "busy", "right", "wrong", "delay", "held", "drops"])
        if kind in ("rest", "pause"):
            found[f"{kind}: false a minute"] = rows.starts.sum() / rows.minutes.sum()
            found[f"{kind}: % commanded"] = 100 * rows.busy.sum() * STEP / 60 / rows.minutes.sum()
            continue
        found |= {f"{kind}: % right": 100 * rows.right.mean(), f"{kind}: median delay": rows.delay.median()}
        if kind == "cue":
            found["cue: % wrong"] = 100 * rows.wrong.astype(float).mean()
        else:
            found |= {"hold: % of the remainder": 100 * rows.held.mean(), "hold: drop-outs": rows.drops.mean()}
    return found


def show(rows: dict[Any, dict[str, float]]) -> None:
    print(pd.DataFrame(rows).round(2).to_string(), end="\n\n", flush=True)


def streams(folder: Path, runs: Sequence[int], is_design: bool = False) -> list[tuple[Stream, Stream]]:
    """For each unseen run: true rest, the run and its long holds; and the run followed by true rest."""
    pairs = []
    for subject, run, model, _ in rotations(load_runs(folder, runs, WITH_REST)):
        cued = cued_run(folder, subject, run)
        resting = true_rest(folder, subject, is_design)
        seated = Stream.of(model, [resting, cued, long_holds(cued)], rest_seconds=SITTING)
        unseen_half = resting[0][:, SITTING * SFREQ :], [Stretch("rest", CLEAR, SITTING)]
        pairs.append((seated, Stream.of(model, [cued, unseen_half], rest="rest")))
    return pairs


def report(pairs: list[tuple[Stream, Stream]], figure: Path | None) -> None:
    seated, cued_first = zip(*pairs, strict=True)
    print("As decoded, with the defaults")
    passes = {"sitting still first": seated, "the cued run first": cued_first}
    show({name: summary(outcomes(s.times, s.labels, s.stretches) for s in some) for name, some in passes.items()})
    print("By subject, sitting still first")
    tables = [outcomes(stream.times, stream.labels, stream.stretches) for stream in seated]
    show({index // 3 + 1: summary(tables[index : index + 3]) for index in range(0, len(tables), 3)})
    curves = {
        "sequential test, after sitting still": {n: summary(s.score(n, SITTING) for s in seated) for n in ACCEPTED},
        "sequential test alone": {n: summary(s.score(n) for s in seated) for n in ACCEPTED},
        "threshold on three classes": {p: summary(s.score(threshold=p) for s in seated) for p in (0.8, 0.7, 0.6, 0.5)},
    }
    for name, rows in curves.items():
        print(name)
        show(rows)
    if figure:
        draw(curves).savefig(figure, metadata={"Date": None})


def draw(curves: dict[str, dict[float, dict[str, float]]]) -> Figure:
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    measures = {
        "cue: % right": "Cues first answered right (%)",
        "cue: median delay": "Median time to start (s)",
        "hold: drop-outs": "Drop-outs in a hold of 11 s",
    }
    styles = ("#0072B2", "o"), ("#56B4E9", "s"), ("#D55E00", "^")
    for axes, (measure, title) in zip(figure.subplots(1, 3), measures.items(), strict=True):
        for (name, rows), (colour, marker) in zip(curves.items(), styles, strict=True):
            table = pd.DataFrame(rows).T
            axes.plot(table["rest: false a minute"], table[measure], color=colour, marker=marker, label=name)
        axes.set(ylabel=title, xlim=0, ylim=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("False commands a minute of true rest", fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def rule(folder: Path, figure: Path | None) -> None:
    report(streams(folder, RUNS), figure)


def design(folder: Path, figure: Path | None) -> None:
    """The same on the runs, and the half of run 1, that the rule's constants were chosen on."""
    report([pair for runs in DESIGN_RUNS for pair in streams(folder, runs, is_design=True)], figure)


def compare(folder: Path, cases: Iterable[tuple[str, int, int, MultitaskDecoder, dict[str, Any]]]) -> None:
    tables: dict[str, list[pd.DataFrame]] = {}
    for name, subject, run, model, settings in cases:
        stream = Stream.of(model, [true_rest(folder, subject, False), cued_run(folder, subject, run)], **settings)
        tables.setdefault(name, []).append(outcomes(stream.times, stream.labels, stream.stretches))
    show({name: summary(some) for name, some in tables.items()})


def windows(folder: Path, _: Path | None) -> None:
    """Models of whole trials, 0.5 to 4 s after the cue, that decide on windows of three lengths."""
    calibrated = rotations(load_runs(folder, RUNS, WITH_REST, CAUSAL.lengthened(CUE_END)))
    cases = (
        (f"{window} s", subject, run, model, {"window": window, "rest_seconds": SITTING})
        for subject, run, model, _ in calibrated
        for window in (1, 2, 3.5)
    )
    compare(folder, cases)


def models(folder: Path, _: Path | None) -> None:
    """A model with no class for rest, and a cohort's that was never calibrated."""
    sitting = {"rest_seconds": SITTING}
    cases = [
        (name, subject, run, model, settings)
        for subject, run, model, _ in rotations(load_runs(folder, RUNS, COMMANDS))
        for name, settings in {"no rest class": {"threshold": THRESHOLD}, "the same, sitting still": sitting}.items()
    ]
    for subject, cohort in cohorts(load_runs(folder, RUNS, WITH_REST)):
        cases += [("uncalibrated, sitting still", subject, run, cohort, sitting) for run in RUNS]
    compare(folder, cases)


def simulated_holds(model: MultitaskDecoder, seed: int, **settings: Any) -> pd.DataFrame:
    """Eight trials as the live page cues them, and then each command twice for 8 s, with 6 s of rest between."""
    online = OnlineDecoder(model, rest="rest", **settings)
    person = SimulatedSubject(seed=seed)
    order = np.random.default_rng(seed)
    decisions = []
    stretches = []

    def imagine(label: str | None, seconds: float) -> float:
        person.imagining = label
        start = online.seconds
        decisions.extend(online.push(person.signal(round(seconds * online.sfreq))))
        return start

    for label in order.permutation(np.repeat(online.commands, 8 // len(online.commands))):
        imagine(None, 4.75)
        onset = imagine(label, 4)
        online.cue("rest", onset - CAUSAL.window[1])
        online.cue(label, onset)
    for label in order.permutation(np.repeat(online.commands, 2)):
        stretches.append(Stretch("pause", imagine(None, 6), online.seconds))
        stretches.append(Stretch("hold", imagine(label, 8), online.seconds, label))
    times, labels = zip(*((one.end / online.sfreq, one.label or "") for one in decisions), strict=True)
    return outcomes(np.array(times), np.array(labels), stretches)


def simulated(_: Path, __: Path | None, seeds: Sequence[int] = range(20)) -> None:
    """The live demo's simulated person. This says nothing about real EEG."""
    start = SimulatedCohort()
    rows = {}
    for classes in (start.classes, ("left_hand", "right_hand", "rest")):
        model = start.fit(None, classes)
        for accepted in (FALSE_ACTIVATIONS, 3):
            settings = DECODER_SETTINGS | {"false_activations": accepted}
            name = f"{len(classes) - 1} commands, accepting {accepted:g}"
            rows[name] = summary(simulated_holds(model, seed, **settings) for seed in seeds)
    show(rows)


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (rule, design, windows, models, simulated)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--figure", type=Path, help="draw the trade-off of `rule` or `design` here")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", SignalWarning)
    with threadpool_limits(1):
        benchmarks[args.benchmark](args.folder.resolve(), args.figure)
