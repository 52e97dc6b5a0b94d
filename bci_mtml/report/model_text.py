"""What a model holds and what it learned, as text."""

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.decoder.model import Model
from bci_mtml.decoder.model_file import VERSION
from bci_mtml.decoder.patterns import Patterns
from bci_mtml.report.data_text import fact_lines, signal_facts, table_lines


def describe_model(model: Model, patterns: Patterns) -> str:
    """Its settings, the channels at which each pattern peaks, and each subject's nearest other."""
    signal = model.acquisition
    facts = {
        "Model": f"format version {VERSION}{', fitted on simulated data' * signal.simulated}",
        "Settings": ", ".join(f"{name}={value}" for name, value in model.parameters.items() if value is not None),
        "Classes": ", ".join(patterns.classes),
        **signal_facts(signal.n_channels, signal.ch_names, signal.sfreq, signal.preparation),
        "Assumes": "an unknown person" if model.default_subject is None else f"subject {model.default_subject}",
    }

    def peaks(maps: Array) -> list[str]:
        names = signal.ch_names or [f"#{index}" for index in range(signal.n_channels)]
        return [" ".join(names[index] for index in np.argsort(-np.abs(own))[:2]) if own.any() else "-" for own in maps]

    rows = [
        ["subject", "labelled", *patterns.classes, "most like"],
        ["(shared)", "", *peaks(patterns.shared), ""],
    ]
    for index, (name, person) in enumerate(model.subjects.items()):
        likeness = np.where(np.arange(len(model.subjects)) == index, -np.inf, patterns.likeness[index])
        nearest = f"{patterns.subjects[likeness.argmax()]} ({likeness.max():.2f})" if likeness.max() > 0 else "-"
        rows.append([name, str(len(person.support)), *peaks(patterns.personal[index]), nearest])
    return "\n".join([*fact_lines(facts), "", "The channels at which each class's pattern peaks:", *table_lines(rows)])
