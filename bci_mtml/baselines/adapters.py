"""Any scikit-learn classifier as a method: fitted for each subject, or once on everyone."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object

from bci_mtml.baselines.base import Baseline, Cohort, Head
from bci_mtml.classifier import TARGET_ARGUMENTS
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED
from bci_mtml.preprocessing.features import Features, Form


def requested(estimator: Any, method: str, names: Iterable[str]) -> set[str]:
    """Those of the names that an estimator asks for through metadata routing."""
    return get_routing_for_object(estimator).consumes(method, list(names))


class _Adapter(Baseline):
    def __init__(self, estimator: Any, form: Form = "signal") -> None:
        self.estimator = estimator
        self.form = form

    def _fitted(self, X: Array, y: Array, **offered: Array) -> Any:
        told = {name: offered[name] for name in requested(self.estimator, "fit", offered)}
        classifier = clone(self.estimator)
        # Routing that nothing needs stays off: with it on, some pipelines that work today refuse to fit.
        with sklearn.config_context(enable_metadata_routing=bool(told) or None):
            classifier.fit(X, y, **told)
        return classifier

    def _unlabelled(self, own: Features) -> dict[str, Array]:
        rows = own.trials.y == UNLABELLED
        return {"X_target_unlabeled": getattr(own, self.form)[rows]} if rows.any() else {}


class PerSubject(_Adapter):
    """`estimator` on the person's own labelled trials, in the given `form`."""

    @property
    def needs_labels(self) -> bool:
        return True

    def fit_head(self, cohort: Cohort, target: Features) -> Head:
        fitted = self._fitted(target.labelled(self.form), target.y, runs=target.runs, **self._unlabelled(target))
        return Head(fitted, self.form)


class Pooled(_Adapter):
    """`estimator` on everyone's labelled trials. A calibrated person's come apart if it asks for MOABB's targets."""

    def fit_head(self, cohort: Cohort, target: Features) -> Head:
        name = next((name for name, own in cohort.subjects.items() if own is target), None)
        apart = requested(self.estimator, "fit", TARGET_ARGUMENTS) if name and name == cohort.target else set()
        members = cohort.labelled(without=target if "X_target_labeled" in apart else None)

        def fit() -> Any:
            offered = self._unlabelled(target) if apart else {}
            if apart and len(target.y):
                offered |= {"X_target_labeled": target.labelled(self.form), "y_target_labeled": target.y}
            return self._fitted(
                np.concatenate([own.labelled(self.form) for own in members.values()]),
                np.concatenate([own.y for own in members.values()]),
                subjects=np.repeat(list(members), [len(own.y) for own in members.values()]),
                runs=np.concatenate([own.runs for own in members.values()]),
                **offered,
            )

        metadata = {
            method: {"subjects": name}
            for method in ("predict", "predict_proba", "decision_function")
            if name in members and name and requested(self.estimator, method, ["subjects"])
        }
        return Head(cohort.once(("pooled", bool(apart)), fit), self.form, metadata)
