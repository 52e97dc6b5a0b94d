"""`ReferenceDecoder`: any of the paper's methods or the baselines, by name."""

from numbers import Integral
from typing import Any, Self, cast

from numpy.typing import ArrayLike

from bci_mtml.baselines.base import Baseline, Cohort, Head
from bci_mtml.core.parameters import Interval, StrOptions
from bci_mtml.methods import BASELINES
from bci_mtml.preprocessing.features import Features


class ReferenceDecoder(Baseline):
    """A method of `evaluate`, for MOABB and scikit-learn. It decodes the target, unless `predict` gets `subjects`.

    For a person whose labels it needs and lacks, a method trains on all the labelled trials as if they were one
    person's, as MOABB's own pipelines do.
    """

    _parameter_constraints = {
        "method": [StrOptions(set(BASELINES))],
        "rank": [Interval(Integral, 1, None, closed="left"), None],
        "seed": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(self, method: str = "ts-lr", *, rank: int | None = None, seed: int = 0) -> None:
        self.method = method
        self.rank = rank
        self.seed = seed

    def fit(  # type: ignore[override]  # `runs` comes last: the released order of the others is kept
        self,
        X: Any,
        y: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        X_target_unlabeled: Any = None,
        X_target_labeled: Any = None,
        y_target_labeled: ArrayLike | None = None,
        runs: ArrayLike | None = None,
    ) -> Self:
        super().fit(X, y, subjects, runs, X_target_unlabeled, X_target_labeled, y_target_labeled)
        self.start_session()  # MOABB times `fit`, so the target's head is not left for later
        return self

    def fit_head(self, cohort: Cohort, target: Features) -> Head:
        return self.build().fit_head(cohort, target)

    def build(self) -> Baseline:
        """The method that this stands for, unfitted."""
        return cast(Baseline, BASELINES[self.method].build(self.rank, self.seed))

    def _fitted_method(self) -> Baseline:
        return self.build()

    def _models_for(self, names: list[str], told: bool) -> list[str | None]:
        return [name if told and name in self.subjects_ else self.subject_ for name in names]
