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
from bci_mtml.eeg.alignment import Centre
from bci_mtml.eeg.parts import Person, Shared, kernel
from bci_mtml.eeg.scatter_metric import class_scatter, embed, personal_factor, tangent_vectors

# Variances are relative to that of the personal kernel term.
_NOISE = 1.5
_RUN_OFFSET = 1.5
_RESIDUAL = 0.17  # the absolute variance of a class indicator about its score
# The prior on β: its mean, and its spread for all sources together and for each alone.
TRUST, _TRUST_SPREAD, _LIKENESS_SPREAD = 1.3, 0.4, 0.7
_LONGEST = 2.5  # times the median: a longer tangent vector is an artefact, and is cut back to this
_SHARPNESS, _SHARPNESS_SPREAD = 1.5, 0.5  # a class; log-normal


@dataclass(frozen=True)
class Evidence:
    """One subject's recentred trials; those without a label count for the centre and the scale only."""

    centre: Centre
    offset: Array
    everything: Array  # (trials, features), the labelled ones first
    labels: Array
    runs: Array
    n_classes: int

    @classmethod
    def of(cls, covariances: Array, labels: Array, runs: Array | None, n_classes: int) -> "Evidence":
        centre, known = Centre.of(covariances), labels >= 0
        vectors = tangent_vectors(centre.logs(covariances[np.argsort(~known, kind="stable")]))
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors /= np.maximum(lengths / max(_LONGEST * np.median(lengths), 1e-12), 1)
        offset = vectors.mean(axis=0)
        groups = _comparable_runs(labels[known], np.zeros(known.sum()) if runs is None else runs[known])
        return cls(centre, offset, vectors - offset, labels[known], groups, n_classes)

    @property
    def vectors(self) -> Array:
        return self.everything[: len(self.labels)]

    @cached_property
    def targets(self) -> Array:
        """(classes, trials)"""
        indicators = np.eye(self.n_classes)[:, self.labels]
        return indicators - indicators.sum(axis=1, keepdims=True) / max(len(self.labels), 1)

    @property
    def nuisance(self) -> Array:
        """The covariance of noise and run offsets between trials."""
        return _RUN_OFFSET * (self.runs[:, None] == self.runs) + _NOISE * np.eye(len(self.runs))

    @cached_property
    def contrasts(self) -> Array:
        return np.linalg.solve(self.nuisance, self.targets.T).T @ self.vectors / max(len(self.labels), 1)

    @property
    def scatter(self) -> Array:
        return class_scatter(self.contrasts, len(self.centre.root))

    def class_means(self, values: Array) -> Array:
        """The mean of the rows of `values` for each class that is present."""
        return np.stack([values[self.labels == label].mean(axis=0) for label in np.unique(self.labels)])


def _comparable_runs(labels: Array, runs: Array) -> Array:
    """Runs of a single class offer nothing to compare within, so together they count as one."""
    names, groups = np.unique(runs, return_inverse=True)
    mixed = np.array([len(set(labels[groups == run])) > 1 for run in range(len(names))], dtype=bool)
    return np.where(mixed[groups], groups, -1)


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
    precision: Array  # the inverse of that plus the nuisance

    @classmethod
    def of(cls, evidence: Evidence, scatter: Array, shared: Array, rank: int) -> "PersonalKernel":
        factor = personal_factor(scatter, shared, evidence.scatter, rank)
        root = psd_power(shared + factor @ factor.mT, 0.5)
        points = embed(evidence.everything, root)
        spread = spread_of(points)
        points = points[:, : len(evidence.labels)] / spread[:, None, None]
        norms = np.vecdot(points, points)
        similarity = kernel(points @ points.mT, norms, norms)
        scaled_root = root / np.sqrt(spread)[:, None, None, None]
        return cls(factor, scaled_root, norms, similarity, np.linalg.inv(similarity + evidence.nuisance))


def fit_person(evidence: Evidence, own: PersonalKernel, shared: Shared, spread: Array, sources: Array) -> Person:
    """`spread` is the subject's under the shared metric, and `sources` masks the heads that it may use."""
    weights, dual = TRUST * sources, np.zeros_like(evidence.targets)
    intercept, sharpness = np.zeros(evidence.n_classes), shared.sharpness
    if len(present := np.unique(evidence.labels)):
        votes = evidence.vectors @ shared.heads.mT / spread[:, None, None]
        weights[sources] = _source_weights(
            votes[present][..., sources], own.precision[present], evidence.targets[present]
        )
        borrowed = votes @ weights
        dual[present] = (own.precision @ (evidence.targets - borrowed)[..., None])[present, :, 0]
        fitted = borrowed + (own.similarity @ dual[..., None])[..., 0]
        # Level the classes as if they were balanced; the cohort stands in for those that are missing.
        intercept = shared.expected[present].mean(axis=0) - evidence.class_means(fitted.T).mean(axis=0)
        scores = _left_out_scores(evidence, borrowed)[present].T
        sharpness = fit_sharpness(scores, np.searchsorted(present, evidence.labels), evidence.n_classes)
    return Person(
        evidence.centre,
        evidence.offset,
        evidence.contrasts,
        own.factor,
        own.root,
        evidence.vectors,
        own.norms,
        dual,
        weights @ shared.heads / spread[:, None],
        intercept,
        sharpness,
    )


def _source_weights(votes: Array, precision: Array, targets: Array) -> Array:
    """The posterior mean of β, from the sources' scores (classes, trials, sources) on this subject's trials."""
    count = votes.shape[-1]
    together, alone = _TRUST_SPREAD**2, _LIKENESS_SPREAD**2
    prior = (np.eye(count) - together / (alone + count * together)) / alone  # (together + alone · I)⁻¹
    weighted = (precision @ votes).mT * (_NOISE / _RESIDUAL)
    evidence = (weighted @ targets[..., None]).sum(axis=(0, 2))
    return np.linalg.solve((weighted @ votes).sum(axis=0) + prior, evidence + TRUST * prior.sum(axis=1))


def _left_out_scores(evidence: Evidence, borrowed: Array) -> Array:
    """Leave-one-out scores in closed form, under the plain metric: the learned one has seen the labels."""
    points = evidence.vectors / spread_of(evidence.everything)
    norms = np.vecdot(points, points)
    similarity = kernel(points @ points.T, norms, norms)
    precision = np.linalg.inv(similarity + evidence.nuisance)
    dual = (evidence.targets - borrowed) @ precision
    scores = borrowed + dual @ similarity
    return scores - scores.mean(axis=1, keepdims=True) - dual * np.vecdot(similarity, precision) / np.diag(precision)


def fit_sharpness(scores: Array, labels: Array, n_classes: int, spread: float = _SHARPNESS_SPREAD) -> Array:
    """The most probable inverse temperature for held-out scores (trials, classes)."""
    usual = np.log(_SHARPNESS * n_classes)
    margins = scores - scores.max(axis=1, keepdims=True)
    own = margins[np.arange(len(labels)), labels].sum()

    def cost(log_sharpness: float) -> float:
        sharpness = np.exp(log_sharpness)
        log_loss = np.log(np.exp(sharpness * margins).sum(axis=1)).sum() - sharpness * own
        return log_loss + ((log_sharpness - usual) / spread) ** 2 / 2

    return np.exp(minimize_scalar(cost, bounds=(usual - 5, usual + 2), options={"xatol": 1e-3}).x)
