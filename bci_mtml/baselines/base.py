"""A baseline: recentre each subject, and fit a scikit-learn classifier for the person to be decoded."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone

from bci_mtml.baselines.session import BaselineSession, RefitPolicy
from bci_mtml.baselines.target_model import TargetModel
from bci_mtml.contract.classifier import ClassifierSession, TrialClassifier, unused_name
from bci_mtml.core.reuse import reused
from bci_mtml.data.trials import Trials
from bci_mtml.preprocessing.features import BandFeatures, Features
from bci_mtml.preprocessing.recentring import Centre, RunningCentre

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class CohortFeatures:
    """Every subject's training trials, and what has been fitted on them so far."""

    subjects: dict[str, Features]
    target: str | None = None  # who was added by calibration
    _fitted: dict[object, Any] = field(default_factory=dict)
    _of_sources: dict[object, Any] = field(default_factory=dict)

    @property
    def first(self) -> Features:
        return next(iter(self.subjects.values()))

    def with_target(self, name: str, target: Features) -> "CohortFeatures":
        return CohortFeatures({**self.subjects, name: target}, name, _of_sources=self._of_sources)

    def labelled(self, *, without: Features | None = None) -> dict[str, Features]:
        return {name: member for name, member in self.subjects.items() if len(member.y) and member is not without}

    def once(self, key: object, fit: Callable[[], T], *, of_sources: bool = False) -> T:
        """What is fitted on the sources alone, and has them as its key, outlasts a change of target."""
        kept = self._of_sources if of_sources else self._fitted
        if key not in kept:
            kept[key] = fit()
        return kept[key]


class Baseline(TrialClassifier):
    """A person's model is fitted when it is first needed: a cohort is often there for one target's sake alone."""

    @abstractmethod
    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        """`target` is one of the cohort, or else an unknown person who has only a centre."""

    @property
    def refit_policy(self) -> RefitPolicy:
        """The default suits a method that is slow, or that classifies by the person's own trials alone."""
        return RefitPolicy(growth=2, per_class=2)

    @property
    def takes_bands(self) -> bool:
        return False

    def refit_target(self, cohort: CohortFeatures, target: Features, first: TargetModel) -> TargetModel:
        """With the labels of a session that began with the model `first`."""
        return self.fit_target(cohort, target)

    def _fitted_method(self) -> "Baseline":
        """A copy of the parameters, which `set_params` after `fit` does not reach."""
        return clone(self)

    def _fit(self, cohort: dict[str, Trials]) -> None:
        self._method = self._fitted_method()
        people = cohort.values()
        features = BandFeatures.for_people(people) if self._method.takes_bands else map(Features, people)
        self._cohort = CohortFeatures(dict(zip(cohort, features, strict=True)))

    def _calibrate(self, trials: Trials, subject: str) -> None:
        self._cohort = CohortFeatures({**self._cohort.subjects, subject: self._cohort.first.like(trials)}, subject)

    def _session(self, subject: str | None, memory_trials: float, learn: bool) -> ClassifierSession:
        """A baseline learns from labels alone, whatever `learn` says."""
        cohort = self._cohort
        method = self._method
        model, centre = cohort.once(("model", subject), lambda: self._model_and_centre(subject))
        running = reused(RunningCentre.starting_at, centre, memory_trials, subject is not None)
        refit = partial(_refitted, method, cohort, unused_name(cohort.subjects) if subject is None else subject, model)
        training = None if subject is None else cohort.subjects[subject]
        policy = method.refit_policy
        return BaselineSession(
            self.classes_, self._acquisition, model, running, training, cohort.first.like, refit, policy
        )

    def _model_and_centre(self, subject: str | None) -> tuple[TargetModel, Centre]:
        cohort = self._cohort
        target = None if subject is None else cohort.subjects[subject]
        if self._method.needs_labels and not (target and len(target.y)):
            # As MOABB's own pipelines do: all the labelled trials, as if they were one person's.
            # Those of a given cohort, which come first, are not the user's.
            parts = [member.trials for member in cohort.labelled().values()]
            target = cohort.first.like(Trials.joined([part for part in parts if part.source == parts[-1].source]))
            cohort = CohortFeatures({"everyone": target})
        elif target is None:
            first = cohort.first
            centre = first.centre_of(np.stack([member.centre.mean for member in cohort.subjects.values()]))
            target = first.like(first.trials.select(np.arange(0)), centre)
        return self._method.fit_target(cohort, target), target.centre


def _refitted(method: Baseline, cohort: CohortFeatures, name: str, first: TargetModel, target: Features) -> TargetModel:
    return method.refit_target(cohort.with_target(name, target), target, first)
