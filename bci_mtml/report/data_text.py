"""What was understood of a source, as text."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import UNLABELLED, Trials, in_order
from bci_mtml.datasets.names import counted, natural_key
from bci_mtml.datasets.vectors import VectorTasks

_MOST_CLASS_COLUMNS = 12


def describe(trials: Trials) -> str:
    """The source and its preparation, then the runs and class counts of each subject's sessions."""
    n_channels, n_samples = trials.X.shape[1:]
    epochs = trials.kind == "epochs"
    shape = f"epochs of {n_samples} samples" if epochs else f"covariances ({n_channels} x {n_channels})"
    counts = Counter(trials.y.tolist())
    classes = sorted(counts, key=lambda name: (name == UNLABELLED, natural_key(name)))
    facts = {
        "Source": trials.source,
        "Trials": f"{len(trials)} {shape}, from {counted(len(set(trials.subject)), 'subject')}",
        "Classes": ", ".join(f"{_title(name)} ({counts[name]})" for name in classes),
        **signal_facts(n_channels, trials.ch_names, trials.sfreq, trials.preparation),
    }
    return "\n".join([*fact_lines(facts), "", *_table(trials, classes if len(classes) <= _MOST_CLASS_COLUMNS else [])])


def describe_vectors(data: VectorTasks) -> str:
    """The source, then the rows and classes of each task."""
    facts = {"Source": data.source, "Vectors": f"{len(data.X)} of {data.X.shape[1]} features"}
    rows = [
        [task, str(np.sum(data.task == task)), str(len(set(data.y[data.task == task])))] for task in in_order(data.task)
    ]
    return "\n".join([*fact_lines(facts), "", *table_lines([["task", "rows", "classes"], *rows])])


def signal_facts(
    n_channels: int, ch_names: Sequence[str] | None, sfreq: float | None, preparation: Preparation | None
) -> dict[str, str]:
    facts = {
        "Channels": f"{n_channels}: {', '.join(ch_names or ['unnamed'])}",
        "Rate": f"{sfreq:g} Hz" if sfreq else "not stated",
        "Band": "as stored",
        "Window": "as stored",
    }
    if preparation:
        phase = "causal" if preparation.causal else "zero-phase"
        facts["Band"] = f"{preparation.band[0]:g}-{preparation.band[1]:g} Hz, {phase}"
        facts["Window"] = f"{preparation.window[0]:g} to {preparation.window[1]:g} s after the cue"
    return facts


def fact_lines(facts: Mapping[str, str]) -> list[str]:
    return [f"{name + ':':<10}{fact}" for name, fact in facts.items()]


def _title(name: str) -> str:
    return "unlabelled" if name == UNLABELLED else name


def _table(trials: Trials, classes: list[str]) -> list[str]:
    rows = [["subject", "session", "trials", *map(_title, classes), "runs"]]
    for subject in in_order(trials.subject):
        own = trials.subject == subject
        for session in in_order(trials.session[own]):
            here = own & (trials.session == session)
            counts = [here.sum(), *(np.sum(trials.y[here] == name) for name in classes)]
            rows.append([subject, session, *map(str, counts), ", ".join(in_order(trials.run[here]))])
    return table_lines(rows)


def table_lines(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
