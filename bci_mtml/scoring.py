"""A scorer that passes `subjects` on, which scikit-learn's own never do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score
from sklearn.utils.metadata_routing import MetadataRequest


@dataclass(frozen=True)
class _SubjectScorer:
    metric: Callable[..., float]
    response_method: str

    def __call__(self, estimator: Any, X: Any, y: ArrayLike, subjects: ArrayLike | None = None) -> float:
        told = {} if subjects is None else {"subjects": subjects}
        response = getattr(estimator, self.response_method)(X, **told)
        return self.metric(y, response[:, 1] if response.shape[1:] == (2,) else response)

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="subject_scorer")
        request.score.add_request(param="subjects", alias=True)
        return request


def subject_scorer(
    metric: Callable[..., float] = accuracy_score, response_method: str = "predict"
) -> Callable[..., float]:
    """A `scoring=` for `GridSearchCV` and `cross_validate`, with metadata routing on. Higher is better.

    `metric(y, response)` gets the output of `response_method`; for two classes, the second one's probability.
    """
    return _SubjectScorer(metric, response_method)
