"""The same methods and protocol on several data sets, or on the conditions of one, as one study."""

from collections.abc import Sequence
from typing import Any

from bci_mtml.core.errors import InputError
from bci_mtml.evaluation.study import Row, Study, part_name


class SeveralStudies:
    """Its settings hold each study's own under `data_sets`."""

    def __init__(self, studies: Sequence[Study]) -> None:
        parts = [study.settings for study in studies]
        first_with: dict[str, str] = {}
        for own in parts:
            if (twin := first_with.setdefault(own["fingerprint"], own["data"])) != own["data"]:
                raise InputError(f"{twin} and {own['data']} hold the same data, which would count twice. Give one.")
        named = {part_name(study.settings): study for study in studies}
        self._units = {f"{name}: {unit}": (study, unit) for name, study in named.items() for unit in study.units}
        self.units = list(self._units)
        self.variants = {name: variant for study in studies for name, variant in study.variants.items()}
        self.cells = [(f"{name}: {unit}", variant) for name, study in named.items() for unit, variant in study.cells]
        self.settings: dict[str, Any] = {
            "data": list(dict.fromkeys(own["data"] for own in parts)),
            "simulated": any(own["simulated"] for own in parts),
            "classes": sorted({name for own in parts for name in own["classes"]}),
            **{name: parts[0][name] for name in ("protocol", "seed", "by") if name in parts[0]},
            "methods": max((own["methods"] for own in parts), key=len),  # by default, epochs have one more
            "notes": _merged_notes(parts),
            "data_sets": parts,
        }

    def group(self, unit: str) -> str:
        study, own = self._units[unit]
        return unit.removesuffix(own) + study.group(own)

    def run(self, unit: str, variant: str) -> list[Row]:
        study, own = self._units[unit]
        return study.run(own, variant)

    def tested_sessions(self, unit: str, subject: str) -> str | None:
        study, own = self._units[unit]
        return study.tested_sessions(own, subject)


def _merged_notes(parts: Sequence[dict[str, Any]]) -> list[str]:
    """Each note once, after the names of the data sets or conditions that it holds for, unless that is all."""
    notes = []
    for note in dict.fromkeys(note for own in parts for note in own["notes"]):
        holders = [own for own in parts if note in own["notes"]]
        partly = {own["data"] for own in parts if note not in own["notes"]}
        names = []
        for data in dict.fromkeys(own["data"] for own in holders):
            conditions = "; ".join(own.get("condition", "") for own in holders if own["data"] == data)
            names.append(f"{data} ({conditions})" if data in partly else data)
        notes.append(f"{', '.join(names)}: {note}" if partly else note)
    return notes
