"""A baseline: recentre each subject, and fit a scikit-learn classifier for the person to be decoded."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone

from bci_mtml.baselines.head import Head
from bci_mtml.baselines.session import BaselineSession, RefitPolicy
from bci_mtml.contract.classifier import Session, TrialClassifier, unused_name
from bci_mtml.core.reuse import reused
from bci_mtml.data.trials import Trials
from bci_mtml.preprocessing.features import BandFeatures, Features
from bci_mtml.preprocessing.recentring import Centre, RunningCentre

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Every subject's training trials, and what has been fitted on them so far."""

    subjects: dict[str, Features]
    target: str | None = None  # who was added by calibration
    _fitted: dict[object, Any] = field(default_factory=dict)
    _of_sources: dict[object, Any] = field(default_factory=dict)

    @property
    def first(self) -> Features:
        return next(iter(self.subjects.values()))

    def with_target(self, name: str, target: Features) -> "Cohort":
        return Cohort({**self.subjects, name: target}, name, _of_sources=self._of_sources)

    def labelled(self, *, without: Features | None = None) -> dict[str, Features]:
        return {name: own for name, own in self.subjects.items() if len(own.y) and own is not without}

    def once(self, key: object, fit: Callable[[], T], *, of_sources: bool = False) -> T:
        """What is fitted on the sources alone, and has them as its key, outlasts a change of target."""
        kept = self._of_sources if of_sources else self._fitted
        if key not in kept:
            kept[key] = fit()
        return kept[key]


class Baseline(TrialClassifier):
    """A person's head is fitted when it is first needed: a cohort is often there for one target's sake alone."""

    @abstractmethod
    def fit_head(self, cohort: Cohort, target: Features) -> Head:
        """`target` is one of the cohort, or else an unknown person who has only a centre."""

    @property
    def refit_policy(self) -> RefitPolicy:
        """The default suits a method that is slow, or that classifies by the person's own trials alone."""
        return RefitPolicy(growth=2, per_class=2)

    @property
    def takes_bands(self) -> bool:
        return False

    def refit_head(self, cohort: Cohort, target: Features, first: Head) -> Head:
        """With the labels of a session that began with the head `first`."""
        return self.fit_head(cohort, target)

    def _fitted_method(self) -> "Baseline":
        """A copy of the parameters, which `set_params` after `fit` does not reach."""
        return clone(self)

    def _fit(self, cohort: dict[str, Trials]) -> None:
        self._method = self._fitted_method()
        people = cohort.values()
        features = BandFeatures.for_people(people) if self._method.takes_bands else map(Features, people)
        self._cohort = Cohort(dict(zip(cohort, features, strict=True)))

    def _calibrate(self, trials: Trials, subject: str) -> None:
        self._cohort = Cohort({**self._cohort.subjects, subject: self._cohort.first.like(trials)}, subject)

    def _session(self, subject: str | None, memory: float, learn: bool) -> Session:
        """A baseline learns from labels alone, whatever `learn` says."""
        cohort, method = self._cohort, self._method
        head, centre = cohort.once(("head", subject), lambda: self._head_and_centre(subject))
        running = reused(RunningCentre.starting_at, centre, memory, subject is not None)
        refit = partial(_refitted, method, cohort, unused_name(cohort.subjects) if subject is None else subject, head)
        own = None if subject is None else cohort.subjects[subject]
        policy = method.refit_policy
        return BaselineSession(self.classes_, self._acquisition, head, running, own, cohort.first.like, refit, policy)

    def _head_and_centre(self, subject: str | None) -> tuple[Head, Centre]:
        cohort = self._cohort
        target = None if subject is None else cohort.subjects[subject]
        if self._method.needs_labels and not (target and len(target.y)):
            # As MOABB's own pipelines do: all the labelled trials, as if they were one person's.
            # Those of a given cohort, which come first, are not the user's.
            parts = [own.trials for own in cohort.labelled().values()]
            target = cohort.first.like(Trials.joined([part for part in parts if part.source == parts[-1].source]))
            cohort = Cohort({"everyone": target})
        elif target is None:
            first = cohort.first
            centre = first.centre_of(np.stack([own.centre.mean for own in cohort.subjects.values()]))
            target = first.like(first.trials.select(np.arange(0)), centre)
        return self._method.fit_head(cohort, target), target.centre


def _refitted(method: Baseline, cohort: Cohort, name: str, first: Head, target: Features) -> Head:
    return method.refit_head(cohort.with_target(name, target), target, first)
