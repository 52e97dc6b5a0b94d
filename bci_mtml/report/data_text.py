"""What was understood of a source, its signal or a model, as text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from tabulate import tabulate

from bci_mtml.datasets.names import counted, listing, natural_key
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import UNLABELLED, Trials, in_order, rows_by
from bci_mtml.decoder.channel_check import ChannelMap, Findings, summary
from bci_mtml.decoder.covariances import covariances_of
from bci_mtml.decoder.screening import screened
from bci_mtml.report.wording import printable
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

if TYPE_CHECKING:
    from bci_mtml.datasets.vectors import VectorTasks
    from bci_mtml.decoder.model import Model
    from bci_mtml.decoder.patterns import Patterns

_MOST_CLASS_COLUMNS = 12


def describe_found(records: Sequence[Trials]) -> str:
    """A few lines, however large the study: its people, sessions, runs, classes and conditions."""
    trials = Trials.joined([record.without_signal() for record in records])
    people = in_order(trials.subject)
    n_sessions = len(set(zip(trials.subject, trials.session, strict=True)))
    n_runs = len(set(zip(trials.subject, trials.session_runs(), strict=True)))
    sizes = [f"{len(people)} {'person' if len(people) == 1 else 'people'}"]
    sizes += [counted(n_sessions, "session"), counted(n_runs, "run"), counted(len(trials), "trial")]
    facts = {
        "People": listing(people),
        "Sessions": listing(trials.session.tolist()),
        "Classes": _class_counts(trials.y),
        "Channels": " or ".join(dict.fromkeys(str(record.X.shape[1]) for record in records)),
    }
    lines = _fact_lines(facts)
    lines += [f"By {name}: {listing(np.where(own == '', '(blank)', own))}" for name, own in trials.conditions.items()]
    return "\n".join([f"Found {', '.join(sizes)} in {trials.source}", *(f"  {printable(line)}" for line in lines)])


def describe(trials: Trials) -> str:
    """The source and its preparation, then the runs and class counts of each subject's sessions and conditions."""
    n_channels, n_samples = trials.X.shape[1:]
    shape = f"epochs of {n_samples} samples" if trials.kind == "epochs" else f"covariances ({n_channels} x {n_samples})"
    facts = {
        "Source": trials.source,
        "Trials": f"{len(trials)} {shape}, from {counted(len(set(trials.subject)), 'subject')}",
        "Classes": _class_counts(trials.y),
        **signal_facts(n_channels, trials.ch_names, trials.sfreq, trials.preparation),
    }
    classes = _classes(trials.y) if len(set(trials.y)) <= _MOST_CLASS_COLUMNS else {}
    rows = [["subject", "session", *trials.conditions, "trials", *classes.values(), "runs"]]
    for names, here in rows_by([trials.subject, trials.session, *trials.conditions.values()]).items():
        counts = [len(here), *(np.sum(trials.y[here] == name) for name in classes)]
        rows.append([*names, *map(str, counts), ", ".join(in_order(trials.run[here]))])
    return "\n".join([*_fact_lines(facts), "", *table_lines(rows)])


def describe_signal(trials: Trials) -> str:
    lines = []
    for (subject, session), rows in rows_by([trials.subject, trials.session]).items():
        try:
            told = summary(findings_of(trials.view(rows)))
        except InputError as error:  # the rest of the description is still of use
            told = str(error)
        if told:
            lines.append(f"  subject {subject}, session {session}: {told}")
    return "\n".join(["Signal (trials count from 0 in each session):", *lines]) if lines else "Signal: no trouble found"


def findings_of(trials: Trials) -> list[Findings]:
    """The troubles of each of one session's trials, against the others and in the amplifier's reference."""
    covariances = covariances_of(replace(trials, average_reference=False))
    return screened(covariances, ChannelMap.of(trials.ch_names, trials.X.shape[1], False)).findings


def describe_vectors(data: "VectorTasks") -> str:
    """The source, then the rows and classes of each task."""
    facts = {"Source": data.source, "Vectors": f"{len(data.X)} of {data.X.shape[1]} features"}
    rows = [[task, str(len(here)), str(len(set(data.y[here])))] for (task,), here in rows_by([data.task]).items()]
    return "\n".join([*_fact_lines(facts), "", *table_lines([["task", "rows", "classes"], *rows])])


def describe_model(model: "Model", patterns: "Patterns") -> str:
    """Its settings, where each class desynchronises most, each subject's nearest other, and the bands' weights."""
    signal = model.acquisition
    content = "a cohort" if model.subjects else "the shared part alone, from a cohort"
    facts = {
        "Model": f"{content} of {counted(len(model.sources), 'subject')}{' (simulated data)' * signal.simulated}",
        "Settings": ", ".join(f"{name}={value}" for name, value in model.parameters.items() if value is not None),
        "Classes": ", ".join(patterns.classes),
        **signal_facts(signal.n_channels, signal.ch_names, signal.sfreq, signal.preparation),
        "Signal": "re-referenced to the channels' average" if signal.average_reference else "referenced as recorded",
        "Assumes": "an unknown person" if model.default_subject is None else f"subject {model.default_subject}",
    }

    def peaks(maps: Array) -> list[str]:
        names = signal.ch_names or [f"#{index}" for index in range(signal.n_channels)]
        return [
            " ".join(names[index] for index in np.argsort(pattern)[:2]) if pattern.any() else "-" for pattern in maps
        ]

    rows = [
        ["subject", "labelled", "unlabelled", *patterns.classes, "most like"],
        ["(shared)", "", "", *peaks(patterns.shared), ""],
    ]
    for index, (name, person) in enumerate(model.subjects.items()):
        likeness = np.where(np.arange(len(model.subjects)) == index, -np.inf, patterns.likeness[index])
        nearest = f"{patterns.subjects[likeness.argmax()]} ({likeness.max():.2f})" if likeness.max() > 0 else "-"
        counts = np.sum(person.labels >= 0), np.sum(person.labels < 0)
        rows.append([name, *map(str, counts), *peaks(patterns.personal[index]), nearest])
    heading = "Trials kept, and the channels at which each class has the least power against the others:"
    return "\n".join([*_fact_lines(facts), "", heading, *table_lines(rows), "", *_band_lines(model, patterns)])


def _band_lines(model: "Model", patterns: "Patterns") -> list[str]:
    if not patterns.bands:
        return ["The model has no narrow bands to weigh against each other."]
    rows = [["subject", *(f"{low:g}-{high:g} Hz" for low, high in patterns.bands)]]
    everyone = [("(shared)", patterns.shared_bands), *zip(patterns.subjects, patterns.personal_bands, strict=True)]
    rows += [[name, *(f"{share:.0%}" for share in shares)] for name, shares in everyone]
    lines = ["Each band's share of the weight that the metric puts on the narrow bands:", *table_lines(rows)]
    rate = model.acquisition.array_rate
    if not model.acquisition.sfreq and rate and rate.n_samples:
        lines.append(
            f"The trials stated no sampling rate, so these frequencies rest on a guess of {rate.sfreq:.0f} Hz."
        )
    return lines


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


def table_lines(rows: list[list[str]]) -> list[str]:
    return tabulate(rows, tablefmt="plain", disable_numparse=True).splitlines()


def _fact_lines(facts: Mapping[str, str]) -> list[str]:
    return [f"{name + ':':<10}{fact}" for name, fact in facts.items()]


def _classes(y: Array) -> dict[str, str]:
    """Each with its title, and the trials without a label last."""
    names = sorted(set(y.tolist()), key=lambda name: (name == UNLABELLED, natural_key(name)))
    return {name: name or "unlabelled" for name in names}


def _class_counts(y: Array) -> str:
    counts = Counter(y.tolist())
    return ", ".join(f"{title} ({counts[name]})" for name, title in _classes(y).items())
