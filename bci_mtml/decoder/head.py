"""Fitting one subject on top of the shared part. Cohort members and new subjects take the same path.

The head is Gaussian-process regression on centred class indicators:
score = Σ_s β_s · (source s's linear head) + a kernel term under the personal metric + an offset for each run.
The offsets soak up drift, so trials are in effect compared within their run; they are dropped to predict.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from bci_mtml.core.spd import psd_power
from bci_mtml.core.types import Array
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Shared, SubjectModel, kernel, tangent_vectors
from bci_mtml.metric.scatter import Embedding, class_scatter, task_factor
from bci_mtml.preprocessing.recentring import Centre
from bci_mtml.preprocessing.runs import run_design


@dataclass(frozen=True)
class SubjectData:
    """One subject's recentred trials; those without a label count for the centre and the scale only."""

    centre: Centre
    offset: Array
    all_vectors: Array  # (trials, features), the labelled ones first
    labels: Array
    run_design: Array
    n_classes: int
    hyper: Hyperparameters

    @classmethod
    def of(
        cls, covariances: Array, labels: Array, runs: Array, n_classes: int, hyper: Hyperparameters
    ) -> "SubjectData":
        centre, known = Centre.of(covariances), labels >= 0
        vectors = tangent_vectors(centre.logs(covariances[np.argsort(~known, kind="stable")], hyper.shrinkage), hyper)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors /= np.maximum(lengths / max(hyper.longest * np.median(lengths), 1e-12), 1)
        offset = vectors.mean(axis=0)
        design = run_design(labels[known], runs[known])
        return cls(centre, offset, vectors - offset, labels[known], design, n_classes, hyper)

    @property
    def vectors(self) -> Array:
        return self.all_vectors[: len(self.labels)]

    @cached_property
    def targets(self) -> Array:
        """(classes, trials)"""
        indicators = np.eye(self.n_classes)[:, self.labels]
        return indicators - indicators.sum(axis=1, keepdims=True) / max(len(self.labels), 1)

    @property
    def noise_covariance(self) -> Array:
        """The covariance of noise and run offsets between trials."""
        design = self.run_design
        return self.hyper.run_offset * design @ design.T + self.hyper.noise * np.eye(len(design))

    @cached_property
    def contrasts(self) -> Array:
        return np.linalg.solve(self.noise_covariance, self.targets.T).T @ self.vectors / max(len(self.labels), 1)

    @property
    def scatter(self) -> Array:
        return class_scatter(self.contrasts, len(self.centre.root), self.hyper.own_class)

    def points(self, root: Array) -> Array:
        return Embedding(root, self.hyper.diagonal_weight).embed(self.all_vectors)

    def class_means(self, values: Array) -> Array:
        """The mean of the rows of `values` for each class that is present."""
        return np.stack([values[self.labels == label].mean(axis=0) for label in np.unique(self.labels)])


def spread_of(points: Array) -> Array:
    """The root-mean-square length of points (..., trials, features); 1 where they all coincide."""
    spread = np.sqrt(np.vecdot(points, points).mean(axis=-1))
    return np.where(spread > 1e-12, spread, 1)


@dataclass(frozen=True)
class PersonalKernel:
    factor: Array
    root: Array
    norms: Array
    similarity: Array  # (classes, trials, trials)
    precision: Array  # the inverse of that plus the noise_covariance

    @classmethod
    def of(cls, data: SubjectData, scatter: Array, shared: Array, rank: int) -> "PersonalKernel":
        factor = task_factor(scatter, shared, data.scatter, data.hyper.own_subject, rank)
        root = psd_power(shared + factor @ factor.mT, 0.5)
        points = data.points(root)
        spread = spread_of(points)
        points = points[:, : len(data.labels)] / spread[:, None, None]
        norms = np.vecdot(points, points)
        similarity = kernel(points @ points.mT, norms, norms, data.hyper.rbf_gamma)
        scaled_root = root / np.sqrt(spread)[:, None, None, None]
        return cls(factor, scaled_root, norms, similarity, np.linalg.inv(similarity + data.noise_covariance))


def fit_subject(data: SubjectData, own: PersonalKernel, shared: Shared, spread: Array, sources: Array) -> SubjectModel:
    """`spread` is the subject's under the shared metric, and `sources` masks the heads that it may use."""
    weights, dual = data.hyper.source_weight_prior * sources, np.zeros_like(data.targets)
    intercept, inverse_temperature = np.zeros(data.n_classes), shared.inverse_temperature
    if len(present := np.unique(data.labels)):
        votes = data.vectors @ shared.heads.mT / spread[:, None, None]
        weights[sources] = _source_weights(
            votes[present][..., sources], own.precision[present], data.targets[present], data.hyper
        )
        borrowed = votes @ weights
        dual[present] = (own.precision @ (data.targets - borrowed)[..., None])[present, :, 0]
        fitted = borrowed + (own.similarity @ dual[..., None])[..., 0]
        # Level the classes as if they were balanced; the cohort stands in for those that are missing.
        intercept = shared.expected[present].mean(axis=0) - data.class_means(fitted.T).mean(axis=0)
        scores = _left_out_scores(data, borrowed)[present].T
        inverse_temperature = fit_inverse_temperature(
            scores, np.searchsorted(present, data.labels), data.n_classes, data.hyper
        )
    return SubjectModel(
        centre=data.centre,
        offset=data.offset,
        contrasts=data.contrasts,
        factor=own.factor,
        root=own.root,
        support=data.vectors,
        support_norms=own.norms,
        dual=dual,
        linear=weights @ shared.heads / spread[:, None],
        intercept=intercept,
        inverse_temperature=inverse_temperature,
    )


def _source_weights(votes: Array, precision: Array, targets: Array, hyper: Hyperparameters) -> Array:
    """The posterior mean of β, from the sources' scores (classes, trials, sources) on this subject's trials."""
    count = votes.shape[-1]
    together, alone = hyper.common_weight_spread**2, hyper.source_weight_spread**2
    prior = (np.eye(count) - together / (alone + count * together)) / alone  # (together + alone · I)⁻¹
    weighted = (precision @ votes).mT * (hyper.noise / hyper.residual)
    moments = (weighted @ targets[..., None]).sum(axis=(0, 2))
    return np.linalg.solve(
        (weighted @ votes).sum(axis=0) + prior, moments + hyper.source_weight_prior * prior.sum(axis=1)
    )


def _left_out_scores(data: SubjectData, borrowed: Array) -> Array:
    """Leave-one-out scores in closed form, under the plain metric: the learned one has seen the labels."""
    points = data.vectors / spread_of(data.all_vectors)
    norms = np.vecdot(points, points)
    similarity = kernel(points @ points.T, norms, norms, data.hyper.rbf_gamma)
    precision = np.linalg.inv(similarity + data.noise_covariance)
    dual = (data.targets - borrowed) @ precision
    scores = borrowed + dual @ similarity
    return scores - scores.mean(axis=1, keepdims=True) - dual * np.vecdot(similarity, precision) / np.diag(precision)


def fit_inverse_temperature(scores: Array, labels: Array, n_classes: int, hyper: Hyperparameters) -> Array:
    """The most probable inverse temperature for held-out scores (trials, classes)."""
    usual = np.log(hyper.inverse_temperature * n_classes)
    margins = scores - scores.max(axis=1, keepdims=True)
    own = margins[np.arange(len(labels)), labels].sum()

    def cost(log_inverse_temperature: float) -> float:
        inverse_temperature = np.exp(log_inverse_temperature)
        log_loss = np.log(np.exp(inverse_temperature * margins).sum(axis=1)).sum() - inverse_temperature * own
        return log_loss + ((log_inverse_temperature - usual) / hyper.temperature_spread) ** 2 / 2

    return np.exp(minimize_scalar(cost, bounds=(usual - 5, usual + 2), options={"xatol": 1e-3}).x)
