"""The fitted parts of a decoder, and how they score a trial.

Each class has a two-sided metric M = H_0 + H_t, in closed form from the scatter of class contrasts. A sample is
block-diagonal, and so is the metric: scatters and metrics are blocks of the shape (classes, views, d, d).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bci_mtml.datasets.acquisition import Acquisition
from bci_mtml.decoder.channel_check import ChannelMap
from bci_mtml.decoder.covariances import FeatureSpec
from bci_mtml.decoder.membership import Members
from bci_mtml.decoder.recentring import SHRINKAGE, BandCentre, Centre
from bci_mtml.metric.objective.geometry import TwoSided
from bci_mtml.utils.spd import Blocks, Layout, joined, layout_of, psd_power, split
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import positions_in

_CHUNK = 2**19  # numbers in the embedded trials held at a time


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """The tuned constants. A model file stores them, so a later change does not alter a saved model."""

    shrinkage: float = SHRINKAGE
    global_power: float = 0.5  # the share of a trial's overall log-power that is removed
    longest: float = 2.5  # times the median: a longer tangent vector is an artefact, and is cut back to this
    band_weight: float = 0.7  # of the narrow bands' logarithms, which are noisier than the broad band's
    band_vote: float = 0.35  # what each of them counts in the cohort's vote, against the broad band

    subject_scatter_weight: float = 0.3  # of the scatter behind a personal metric; the rest is the cohort's
    cohort_scatter_trials: float = 40  # what the cohort's is worth, against a person with many labels
    diagonal_weight: float = 1.5  # of log-powers in the kernel, against couplings between channels

    vote_noise: float = 0.55  # the usual standard deviation of a tangent vector along the vote
    metric_noise: float = 0.22  # and in any direction of the metric
    # The prior on the length of the cohort's score vector, and the trials that it is worth.
    shared_score: float = 0.3
    shared_score_trials: float = 200
    # A member's ridge grows with their trials: more of them do not make the member more like the next person.
    source_ridge: float = 3.0
    source_ridge_a_trial: float = 0.02
    # With few trials on many channels a ridge shrinks every head. The members' alone must not be blown up again,
    # or their noise drowns the person's own head.
    most_source_scale: float = 0.35
    # The spread of the members' weights about 1: for all together, and for each alone.
    common_weight_spread: float = 0.3
    source_weight_spread: float = 0.4
    # In a session, self-training would build on what a few labels got wrong. So they do not weigh the members
    # against each other, though they may turn all of them round, and they count half only when they are this many.
    session_common_spread: float = 0.45
    trusted_labels: float = 32

    rbf_gamma: float = 0.25
    # Variances are relative to that of the kernel term.
    noise: float = 1.5
    alpha: float = 1.0  # the user's factor on the noise, in a person's head
    run_offset: float = 1.5
    residual: float = 0.17  # the absolute variance of a class indicator about its score
    # The log-normal prior on the inverse temperature; its median is this times the number of classes.
    inverse_temperature: float = 1.5
    temperature_spread: float = 1.0
    first_confidence: float = 0.15  # the share of that which an unknown person has at the cohort's centre
    # How far an unknown person's temperature moves to a recentred one's, as the centre becomes their own.
    settling_confidence: float = 1.0

    self_training_trials: int = 24  # with fewer, unlabelled trials count for the centre alone
    self_training_rounds: int = 2
    soft_label_inverse_temperature: float = 2.0  # for scores of unit spread
    balance: float = 0.3  # how far soft labels are pushed towards equal classes, from 0 to 1

    # The probability that one of two classes is clearly commoner in a session. An unknown person's scores can be
    # lopsided by nature, and only a calibration or the pauses show that.
    imbalance_prior: float = 0.3
    unknown_imbalance_prior: float = 0.005
    pause_imbalance_prior: float = 0.6
    # How far the classes' midpoint lies from that of the calibration, and from the pauses, in standard deviations.
    drift_spread: float = 0.6
    pause_spread: float = 0.2


def class_scatter(contrasts: Array, layout: Layout) -> Blocks:
    """The squares of the class contrasts (classes, features)."""
    return tuple(block @ block for block in split(contrasts, layout))


def square_root(blocks: Blocks) -> Blocks:
    """H_0 is that of the scatter. The root weighs directions softly, which beats cutting the rank."""
    return tuple(psd_power(block, 0.5) for block in blocks)


def task_factor(shared_scatter: Blocks, shared: Blocks, task_scatter: Blocks, task_weight: float, rank: int) -> Blocks:
    """U_t with H_t = U_t U_tᵀ: in each view, the `rank` directions in which the task's scatter most raises H_0."""
    factors = []
    for common, metric, task in zip(shared_scatter, shared, task_scatter, strict=True):
        raised = psd_power(common + task_weight / (1 - task_weight) * task, 0.5)
        values, vectors = np.linalg.eigh(raised - metric)
        factors.append((vectors * np.sqrt(np.maximum(values, 0))[..., None, :])[..., ::-1][..., :rank])
    return tuple(factors)


def view_weights(metric: Blocks) -> Array:
    """(classes, views): the squared length of noise in each view, up to a common factor."""
    return np.concatenate([np.einsum("kvii->kv", block) ** 2 for block in metric], axis=1)


@dataclass(frozen=True)
class Embedding:
    """The two-sided geometry under the metric with this `root`, its diagonal weighted."""

    root: Blocks
    diagonal_weight: float

    def embed(self, vectors: Array) -> Array:
        """Vectors (..., samples, features) as points whose Euclidean distances are the metric's."""
        return joined([self._weighted(self._congruent(*pair)) for pair in self._with_roots(vectors)])

    def pull_back(self, points: Array) -> Array:
        """The adjoint: pull_back(p) · x = p · embed(x)."""
        return joined([self._congruent(self._weighted(block), root) for block, root in self._with_roots(points)])

    def pulled_back(self, vector: Array) -> tuple[Array, Array]:
        """For one vector, `pull_back` of its point (metrics, 1, features), and the point's squared norm."""
        pulled = []
        norms = 0.0
        for block, root in self._with_roots(vector):
            point = self._weighted(root @ block @ root)
            flat = point.reshape(len(root), 1, -1)
            norms = norms + np.vecdot(flat, flat)
            pulled.append(root @ self._weighted(point) @ root)
        return joined(pulled)[:, None], np.asarray(norms)

    def _with_roots(self, vectors: Array) -> "zip[tuple[Array, Array]]":
        return zip(split(vectors, layout_of(self.root)), self.root, strict=True)

    def _congruent(self, block: Array, root: Array) -> Array:
        return TwoSided.congruence(block, root[..., None, :, :, :])

    def _weighted(self, block: Array) -> Array:
        """In place."""
        diagonal = np.einsum("...ii->...i", block)
        diagonal *= self.diagonal_weight
        return block


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What the cohort gives to anyone. It holds no trial."""

    centre: Centre
    contrasts: Array  # (classes, features): the mean of the subjects'
    scatter: Blocks  # each (classes, views, d, d)
    metric: Blocks  # H_0, in the same shape
    root: Blocks  # its square root
    heads: Array  # (classes, sources, features): each member's share of the vote, for trials of unit spread
    linear: Array  # (classes, features): the vote for a person whose spread is not known
    expected: Array  # (true class, scored class): the mean shared score of a subject that was left out
    pause: Array  # (1, features): where pauses lie against the classes; no row if that is not known
    inverse_temperature: Array  # for a subject without labels
    first_inverse_temperature: Array  # for one who has no centre of their own either

    @property
    def components(self) -> Array:
        assert isinstance(self.centre, BandCentre)
        return self.centre.components

    def reordered(self, order: Array) -> Self:
        return replace(
            _by_class(self, order, "contrasts scatter metric root heads linear"),
            expected=self.expected[np.ix_(order, order)],
        )


@dataclass(frozen=True, kw_only=True)
class SubjectModel:
    """One subject's centre, metric and head, and the trials behind them."""

    centre: Centre  # of the newest session
    offset: Array  # (features,): that session's mean tangent vector
    contrasts: Array  # (classes, features): each class against the rest, within runs
    factor: Blocks  # each (classes, views, d, rank): H_t = U Uᵀ
    root: Blocks  # of H_0 + H_t, scaled so that the subject's points have unit spread
    support: Array  # (trials, features), each session's about its own centre
    labels: Array  # (trials,): positions among the classes, or −1
    runs: Array  # (trials,): numbers
    support_norms: Array  # (classes, trials): squared, under the metric
    dual: Array  # (classes, trials)
    linear: Array  # (classes, features): the cohort's vote, weighted by how well it suits this subject
    intercept: Array  # (classes,)
    inverse_temperature: Array

    @classmethod
    def unknown(cls, shared: Shared) -> Self:
        """A person with no trials, at the cohort's centre."""
        n_classes, n_features = shared.linear.shape
        return cls(
            centre=shared.centre,
            offset=np.zeros(n_features),
            contrasts=np.zeros_like(shared.linear),
            factor=tuple(block[..., :0] for block in shared.root),
            root=shared.root,
            support=np.zeros((0, n_features)),
            labels=np.zeros(0, int),
            runs=np.zeros(0, int),
            support_norms=np.zeros((n_classes, 0)),
            dual=np.zeros((n_classes, 0)),
            linear=shared.linear,
            intercept=np.zeros(n_classes),
            inverse_temperature=shared.first_inverse_temperature,
        )

    def reordered(self, order: Array) -> Self:
        moved = _by_class(self, order, "contrasts factor root support_norms dual linear intercept")
        return replace(moved, labels=np.where(self.labels < 0, -1, np.argsort(order)[self.labels]))

    def scores(self, vectors: Array, hyper: Hyperparameters) -> Array:
        """(trials, classes), for tangent vectors from which `offset` has been subtracted."""
        scores = vectors @ self.linear.T + self.intercept
        step = max(1, _CHUNK // self.linear.size)
        for start in range(0, len(vectors) if self.dual.any() else 0, step):
            similarity, _ = self.similarity(vectors[start : start + step], hyper)
            scores[start : start + step] += (similarity @ self.dual[..., None])[..., 0].T
        return scores

    def points(self, covariances: Array, hyper: Hyperparameters) -> Array:
        """(trials, features), whose Euclidean distances are the root mean square of the classes' metrics."""
        vectors = tangent_vectors(self.centre.log_blocks(covariances, hyper.shrinkage), hyper) - self.offset
        points = Embedding(distinct(self.root), hyper.diagonal_weight).embed(vectors)
        return np.hstack(list(points)) / np.sqrt(len(points))

    def similarity(self, vectors: Array, hyper: Hyperparameters) -> tuple[Array, Array]:
        """The kernel with the support (classes, trials, support), and the vectors' squared norms."""
        # Pulling the trial back spares storing the support once for each class's metric.
        embedding = Embedding(self.root, hyper.diagonal_weight)
        points = embedding.embed(vectors)
        norms = np.vecdot(points, points)
        return kernel(embedding.pull_back(points) @ self.support.T, norms, self.support_norms, hyper), norms


def _by_class(part: Any, order: Array, names: str) -> Any:
    """With the first axis of the named fields in this order."""
    values = {name: getattr(part, name) for name in names.split()}
    return replace(
        part,
        **{
            name: tuple(block[order] for block in value) if isinstance(value, tuple) else value[order]
            for name, value in values.items()
        },
    )


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a fit is told, apart from the trials."""

    parameters: dict[str, Any]  # the estimator's
    features: FeatureSpec
    classes: Array
    acquisition: Acquisition


@dataclass(frozen=True, kw_only=True)
class Model(Setup):
    """Everything that a fitted decoder knows."""

    hyper: Hyperparameters
    sources: list[str]  # the subjects behind `shared.heads`; empty names in a shared-only model
    shared: Shared
    broadband: Shared | None  # if the features have narrow bands: as it is fitted without them
    subjects: dict[str, SubjectModel] = field(default_factory=dict)
    default_subject: str | None = None
    members: Members | None = None  # of a `Cohort`, to recognise them by; a file does not hold them
    derived: dict[str, "Model"] = field(default_factory=dict, init=False, repr=False)  # kept once they are made

    @cached_property
    def stranger(self) -> SubjectModel:
        return SubjectModel.unknown(self.shared)

    @cached_property
    def channel_map(self) -> ChannelMap:
        signal = self.acquisition
        return ChannelMap.of(signal.ch_names, signal.n_channels, signal.average_reference, self.features)

    def person(self, subject: str | None) -> SubjectModel:
        return self.stranger if subject is None else self.subjects[subject]

    def with_parameters(self, parameters: dict[str, Any]) -> "Model":
        """For the people who are added from now on."""
        return replace(self, parameters=parameters, hyper=replace(self.hyper, alpha=parameters["alpha"]))

    def with_classes(self, names: Sequence[str], spellings: Array) -> "Model":
        """`names` are all the model's classes in a new order, and `spellings` what each is to be called."""
        order = positions_in(np.array(names), self.classes, "class", "")
        return replace(
            self,
            classes=spellings,
            shared=self.shared.reordered(order),
            broadband=self.broadband and self.broadband.reordered(order),
            subjects={name: subject.reordered(order) for name, subject in self.subjects.items()},
        )

    def shared_part(self) -> "Model":
        return replace(self, sources=[""] * len(self.sources), subjects={}, default_subject=None)

    def heads_for(self, subject: str | None) -> Array:
        """The sources' heads but the subject's own, whose labels must not count twice."""
        return self.shared.heads[:, np.array(self.sources) != subject]


def distinct(root: Blocks) -> Blocks:
    """Two classes have one metric between them."""
    return tuple(block[:1] if len(block) == 2 else block for block in root)


def spread_ratio(metric: Blocks, other: Blocks) -> Array:
    """For each class. Votes are divided by a person's spread, which goes with the metric's trace."""
    return np.sqrt(view_weights(metric).sum(axis=1) / view_weights(other).sum(axis=1))


def scaled(root: Blocks, spread: Array) -> Blocks:
    """The root under which points with this spread, one for each class, have unit spread."""
    return tuple(block / np.sqrt(spread)[:, None, None, None] for block in root)


def tangent_vectors(logs: Blocks, hyper: Hyperparameters) -> Array:
    """(trials, features), with overall power, which is mostly nuisance, played down."""
    broad, *bands = (_with_level(block, -hyper.global_power) for block in logs)
    return joined([broad, *(hyper.band_weight * block for block in bands)])


def logs_of(vectors: Array, layout: Layout, hyper: Hyperparameters) -> Blocks:
    """The inverse of `tangent_vectors`."""
    broad, *bands = (
        _with_level(block, hyper.global_power / (1 - hyper.global_power)) for block in split(vectors, layout)
    )
    return broad, *(block / hyper.band_weight for block in bands)


def _with_level(logs: Array, share: float) -> Array:
    """With this share of the mean log-power added."""
    logs = logs.copy()
    diagonal = np.einsum("...ii->...i", logs)
    diagonal += diagonal.sum(axis=-1, keepdims=True) * (share / logs.shape[-1])
    return logs


def kernel(products: Array, row_norms: Array, column_norms: Array, hyper: Hyperparameters) -> Array:
    """A wide Gaussian kernel. Near unit spread it has the linear kernel's slope, and outliers fade."""
    distances = row_norms[..., :, None] + column_norms[..., None, :] - 2 * products
    return np.exp(hyper.rbf_gamma * (1 - distances)) / (2 * hyper.rbf_gamma)


def gram_matrix(points: Array, hyper: Hyperparameters) -> Array:
    norms = np.vecdot(points, points)
    return kernel(points @ points.mT, norms, norms, hyper)


def spread_of(points: Array) -> Array:
    """The root-mean-square length of points (..., trials, features); 1 where they all coincide."""
    spread = np.sqrt(np.vecdot(points, points).mean(axis=-1))
    return np.where(spread > 1e-12, spread, 1)
