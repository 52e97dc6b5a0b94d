"""What a model holds and what it learned, as text."""

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.decoder.model import Model
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.report import wording
from bci_mtml.report.data_text import fact_lines, signal_facts, table_lines


def describe_model(model: Model, patterns: Patterns) -> str:
    """Its settings, where each class desynchronises most, each subject's nearest other, and the bands' weights."""
    signal = model.acquisition
    content = "a cohort" if model.subjects else "the shared part alone, from a cohort"
    facts = {
        "Model": f"{content} of {wording.count(len(model.sources), 'subject')}{' (simulated data)' * signal.simulated}",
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
    return "\n".join([*fact_lines(facts), "", heading, *table_lines(rows), "", *_band_lines(model, patterns)])


def _band_lines(model: Model, patterns: Patterns) -> list[str]:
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
