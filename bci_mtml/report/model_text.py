"""What a model holds and what it learned, as text."""

from typing import Any

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.datasets.describe import fact_lines, signal_facts, table_lines
from bci_mtml.eeg.model_file import VERSION, Model
from bci_mtml.eeg.patterns import Patterns


def describe_model(model: Model, parameters: dict[str, Any], patterns: Patterns) -> str:
    """Its settings, the channels at which each pattern peaks, and each subject's nearest other."""
    facts = {
        "Model": f"format version {VERSION}{', fitted on simulated data' * model.simulated}",
        "Settings": ", ".join(f"{name}={value}" for name, value in parameters.items() if value is not None),
        "Classes": ", ".join(patterns.classes),
        **signal_facts(model.n_channels, model.ch_names, model.sfreq, model.preparation),
        "Assumes": "an unknown person" if model.owner is None else f"subject {model.owner}",
    }

    def peaks(maps: Array) -> list[str]:
        names = model.ch_names or [f"#{index}" for index in range(model.n_channels)]
        return [" ".join(names[index] for index in np.argsort(-np.abs(own))[:2]) if own.any() else "-" for own in maps]

    rows = [
        ["subject", "labelled", *patterns.classes, "most like"],
        ["(shared)", "", *peaks(patterns.shared), ""],
    ]
    for index, (name, person) in enumerate(model.people.items()):
        likeness = np.where(np.arange(len(model.people)) == index, -np.inf, patterns.likeness[index])
        nearest = f"{patterns.subjects[likeness.argmax()]} ({likeness.max():.2f})" if likeness.max() > 0 else "-"
        rows.append([name, str(len(person.support)), *peaks(patterns.personal[index]), nearest])
    return "\n".join([*fact_lines(facts), "", "The channels at which each class's pattern peaks:", *table_lines(rows)])
