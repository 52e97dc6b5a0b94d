"""What the decoder and the baselines share as estimators that can start from a cohort."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from sklearn.base import clone

from bci_mtml.classifier import TrialClassifier
from bci_mtml.core.errors import InputError
from bci_mtml.core.validation import check_trials
from bci_mtml.data.trials import Trials


class CohortEstimator(TrialClassifier):
    cohort: Any
    ch_names: Sequence[str] | None
    classes: Sequence[str] | None

    _parameter_constraints: dict[str, list[Any]] = {
        "cohort": "no_validation",  # type: ignore[dict-item]
        "ch_names": ["array-like", None],
        "classes": ["array-like", None],
    }

    def __sklearn_clone__(self) -> Self:
        """A cohort is kept as it is: scikit-learn's own clone would strip a fitted decoder of all that it learned."""
        given = self.get_params(deep=False)
        copied = {name: value if name == "cohort" else clone(value, safe=False) for name, value in given.items()}
        twin = type(self)(**copied)
        if hasattr(self, "_metadata_request"):
            twin._metadata_request = clone(self._metadata_request, safe=False)
        return twin

    @property
    def _starts_from_cohort(self) -> bool:
        return self.cohort is not None

    def _named(self, trials: Trials) -> Trials:
        """Arrays take their channels' names from `ch_names`."""
        if trials.ch_names or self.ch_names is None:
            return trials
        names = tuple(map(str, self.ch_names))
        if len(set(names)) < len(names):
            raise InputError(f"`ch_names=` has a name twice: {', '.join(names)}. Name each channel once.")
        check_trials(trials.X[:1], trials.source, names, trials.kind)
        return replace(trials, ch_names=names)
