"""Any scikit-learn classifier as a method: fitted for each subject, or once on everyone."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeGuard

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.classifier import TARGET_ARGUMENTS, TrialClassifier
from bci_mtml.decoder.recentring import Centre
from bci_mtml.evaluation.baselines import base
from bci_mtml.evaluation.baselines.base import Baseline, CohortFeatures, Features, Form, TargetModel
from bci_mtml.utils.reuse import reused
from bci_mtml.utils.types import Array

_RESPONSES = ("predict", "predict_proba", "decision_function")


def _requests(estimator: Any, methods: Iterable[str], names: Iterable[str]) -> dict[str, set[str]]:
    """For each method, those of the names that it asks for through metadata routing, which is slow to look up."""
    try:
        router = get_routing_for_object(estimator)
    except NotImplementedError:  # AdaBoost, for one, has no routing
        return {method: set() for method in methods}
    return {method: router.consumes(method, list(names)) for method in methods}


def asks_for(estimator: Any, *names: str) -> bool:
    return any(_requests(estimator, ("fit", *_RESPONSES), names).values())


def wants_cohort(estimator: Any) -> bool:
    return asks_for(estimator, "subjects", *TARGET_ARGUMENTS)


def parameters(estimator: Any) -> dict[str, Any]:
    """Those of the steps too."""
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def is_covariance_step(step: Any) -> bool:
    """Whether it is pyRiemann's own, which is told without importing that."""
    return (type(step).__module__, type(step).__name__) == ("pyriemann.estimation", "Covariances")


def fitted(estimator: Any, X: Array, y: Array, form: Form = "signal", **offered: Array) -> TargetModel:
    """A fitted copy, which was told as much of what is offered as it asks for.

    As under MOABB, a user's estimator gets its classes as numbers, unless it has a use for their names.
    """
    told = {name: offered[name] for name in _requests(estimator, ["fit"], offered)["fit"]}
    labels = np.unique(np.r_[y, told.get("y_target_labeled", y)])
    parts = [estimator, *parameters(estimator).values()] if form == "signal" else []
    packages = {kind.__module__.partition(".")[0] for part in parts for kind in type(part).__mro__}
    is_numbered = bool(parts) and "bci_mtml" not in packages and not _mentions(parts, set(labels.tolist()))
    dtype = np.float32 if "skorch" in packages else None
    if is_numbered:
        y = np.searchsorted(labels, y)
        told |= {name: np.searchsorted(labels, told[name]) for name in told.keys() & {"y_target_labeled"}}
    classifier = clone(estimator, safe=False)
    with base.routing(bool(told)):
        classifier.fit(np.asarray(X, dtype), y.copy(), **told)
    return TargetModel(classifier, form, {}, labels.tolist(), is_numbered, dtype)


def _mentions(value: Any, labels: set[Any]) -> bool:
    """As `class_weight` may, also in a search's grid."""
    if isinstance(value, dict | list | tuple):
        return any(_mentions(item, labels) for item in (value.items() if isinstance(value, dict) else value))
    return isinstance(value, str) and value in labels


def telling(model: TargetModel, **offered: str) -> TargetModel:
    """Each of its predictions is told as much of what is offered as it asks for."""
    asked = _requests(model.classifier, _RESPONSES, offered)
    return replace(model, metadata={method: {name: offered[name] for name in names} for method, names in asked.items()})


def _for_person(model: TargetModel, name: str | None, is_known: bool) -> TargetModel:
    """Our own classifiers refuse a name that they lack, and assume their target when they are told none."""
    if not is_known and _ends_in_ours(model.classifier):
        return model
    return telling(model, subjects=name or "unknown person")


def _ends_in_ours(classifier: Any) -> bool:
    final = getattr(classifier, "best_estimator_", classifier)
    return _ends_in_ours(final[-1]) if isinstance(final, Pipeline) else isinstance(final, TrialClassifier)


def _covariances(trials: Trials, step: type, estimator: str) -> Array:
    return step(estimator).transform(trials.X)


class Adapter(Baseline):
    def __init__(self, estimator: Any, form: Form = "signal") -> None:
        self.estimator = estimator
        self.form = form
        self.takes_bands = form == "bands"

    def across_people(self, cohort: Trials, rows: Array, tested: Trials) -> tuple[TargetModel, Array]:
        """`estimator` fitted on these rows as they are, and all the tested trials in the form that it takes."""
        estimator, X, X_tested = self.estimator, cohort.X, tested.X
        first: Any = estimator[0] if type(estimator) is Pipeline and len(estimator) > 1 else None
        if is_covariance_step(first) and isinstance(first.estimator, str) and not first.kwds:
            # It learns nothing, so every fold can have the same matrices.
            step = type(first), sys.intern(first.estimator)
            X, X_tested = (reused(_covariances, trials, *step) for trials in (cohort, tested))
            estimator = estimator[1:]
        subjects = cohort.subject[rows]
        runs = np.char.add(np.char.add(subjects, "/"), cohort.session_runs()[rows])
        model = fitted(estimator, X[rows], cohort.y[rows], subjects=subjects, groups=subjects, runs=runs)
        return _for_person(model, None, is_known=False), X_tested


class PerSubject(Adapter):
    """`estimator` on the person's own labelled trials, in the given `form`. A splitter's `groups` are the runs."""

    needs_labels = True

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        X = target.labelled(self.form)
        return fitted(self.estimator, X, target.y, self.form, runs=target.runs, groups=target.runs)


class AtTrialsRate(PerSubject):
    """Tells its estimator the trials' `sfreq`."""

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        return PerSubject(clone(self.estimator).set_params(sfreq=target.trials.sfreq)).fit_target(cohort, target)


class Pooled(Adapter):
    """`estimator` on everyone's labelled trials. A splitter's `groups` are the subjects.

    If it asks for MOABB's target arguments, the person's trials come in those: always for a calibrated person, and
    for a member of the cohort if it has no other way to learn whom it decodes.
    """

    refit_per_class = 0

    def refit_target(self, cohort: CohortFeatures, target: Features, first: TargetModel) -> TargetModel:
        """What a search has chosen on the cohort stays chosen."""
        chosen = getattr(first.classifier, "best_estimator_", self.estimator)
        return type(self)(chosen, self.form).fit_target(cohort, target)

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        name = next((name for name, member in cohort.subjects.items() if member is target), None)
        members, sources, offered = cohort.labelled(), cohort.labelled(without=target), {}
        wanted = _requests(self.estimator, ["fit", "predict"], ["subjects", *TARGET_ARGUMENTS])
        if name and (name == cohort.target or "subjects" not in wanted["predict"]):
            if "X_target_unlabeled" in wanted["fit"] and not target.is_labelled.all():
                offered["X_target_unlabeled"] = getattr(target, self.form)[~target.is_labelled]
            if "X_target_labeled" in wanted["fit"] and len(target.y) and sources:
                offered |= {"X_target_labeled": target.labelled(self.form), "y_target_labeled": target.y}
                members = sources

        def fit() -> TargetModel:
            X, y, whose = base.stacked(members.values(), self.form)
            subjects = np.array(list(members))[whose]
            runs = np.concatenate([member.runs for member in members.values()])
            return fitted(self.estimator, X, y, self.form, subjects=subjects, groups=subjects, runs=runs, **offered)

        return _for_person(fit() if offered else cohort.once("pooled", fit), name, name in members)


class QuickPooled(Pooled):
    """For an estimator that is quick enough to refit after each label. A user's may take any time."""

    refit_growth = 1


class Aligned(Pooled):
    """`estimator` on everyone's labelled trials as if they were one person's, each subject's moved to one centre."""

    def fit_target(self, cohort: CohortFeatures, target: Features) -> TargetModel:
        centre, members = target.centre, dict(cohort.subjects)
        for name, source in cohort.labelled(without=target).items():
            members[name] = cohort.once((source, centre), partial(self._at, centre, source, name), of_sources=True)
        return super().fit_target(CohortFeatures(members, cohort.target), target)

    def _at(self, centre: Centre, source: Features, name: str) -> Features:
        trials = source.moved(base.transport(source.centre, centre), self.form)
        return source.like(replace(trials, run=np.char.add(f"{name}/", trials.run)), centre)


def takes_signal(method: TrialClassifier) -> TypeGuard[Adapter]:
    return isinstance(method, Adapter) and method.form == "signal"


def for_unseen_subject(method: TrialClassifier) -> TrialClassifier:
    """A session moves its trials to the cohort's centre, so whatever takes them as they are learns from them there."""
    return Aligned(method.estimator, method.form) if isinstance(method, PerSubject) or takes_signal(method) else method
