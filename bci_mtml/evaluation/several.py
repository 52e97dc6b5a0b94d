"""The same methods and protocol on several data sets, as one study."""

from collections.abc import Sequence
from typing import Any

from bci_mtml.core.errors import InputError
from bci_mtml.evaluation.study import Row, Study


class SeveralStudies:
    """Its settings hold each study's own under `data_sets`."""

    def __init__(self, studies: Sequence[Study]) -> None:
        parts = [study.settings for study in studies]
        first_with: dict[str, str] = {}
        for own in parts:
            if (twin := first_with.setdefault(own["fingerprint"], own["data"])) != own["data"]:
                raise InputError(f"{twin} and {own['data']} hold the same data, which would count twice. Give one.")
        self._units = {
            f"{own['data']}: {unit}": (study, unit)
            for study, own in zip(studies, parts, strict=True)
            for unit in study.units
        }
        self.units = list(self._units)
        self.variants = {name: variant for study in studies for name, variant in study.variants.items()}
        self.settings: dict[str, Any] = {
            "data": [own["data"] for own in parts],
            "simulated": any(own["simulated"] for own in parts),
            "classes": sorted({name for own in parts for name in own["classes"]}),
            **{name: parts[0][name] for name in ("protocol", "methods", "seed")},
            "notes": [f"{own['data']}: {note}" for own in parts for note in own["notes"]],
            "data_sets": parts,
        }

    def group(self, unit: str) -> str:
        study, own = self._units[unit]
        return unit.removesuffix(own) + study.group(own)

    def run(self, unit: str, variant: str) -> list[Row]:
        study, own = self._units[unit]
        # A default rank depends on the data, so a variant may belong to some of the sets only.
        return study.run(own, variant) if variant in study.variants else []
