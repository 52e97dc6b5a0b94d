"""Learning during a session, one trial at a time, in bounded time and memory."""

import copy
from collections import deque
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, softmax

from bci_mtml.decoder.fitting import cut_back, spread_under
from bci_mtml.decoder.head import fit_head, held_out_inverse_temperature, intercept_of
from bci_mtml.decoder.model import (
    Embedding,
    Hyperparameters,
    Model,
    SubjectModel,
    distinct,
    gram_matrix,
    kernel,
    scaled,
    tangent_vectors,
)
from bci_mtml.decoder.recentring import Centre
from bci_mtml.utils.spd import Blocks, to_matrices, to_vectors
from bci_mtml.utils.types import Array

WINDOW_TRIALS = 400
WINDOW_LABELLED = 300
KEPT_LABELLED = 1000
_SETTLING = (4, 8, 16, 24, 32, 48, 64)  # at these counts the first trials are recentred again, at a better centre
_GROWTH = 0.03  # unlabelled trials change the head too little to refit it for each
_LEVEL_TRIALS = 8  # the model's own intercept is worth this many
_SHARES = np.array([0.5, 0.1, 0.25, 0.75, 0.9])  # of the second class
_SEPARATIONS = np.array([0.5, 1, 1.5, 2, 2.7, 3.6])[:, None]  # d′, from a person near chance to one at 96%
_SEPARATION_PRIOR = np.array([2, 3, 3, 2, 1.5, 1])[:, None]
_OUTLIERS = 0.01  # the density of artefacts, which are twice as spread
_WINDOW_TRIALS = 100
_FEWEST_TRIALS = 8
_UNSETTLED_TRIALS = 4  # an unknown person's first are scored far from their centre


class KeptTrial(NamedTuple):
    key: float  # by which the trial is recognised when its label comes
    broadband: Array
    bands: Array  # as vectors in single precision, since they would take most of a session's memory

    @classmethod
    def of(cls, key: float, covariance: Array, n_broad_views: int) -> Self:
        return cls(key, covariance[:n_broad_views].copy(), to_vectors(covariance[n_broad_views:]).astype(np.float32))

    @property
    def covariance(self) -> Array:
        return np.r_[self.broadband, to_matrices(self.bands)]


class Learner:
    """A head on the session's newest trials, on top of the cohort's vote, or of the person's own model if known.

    The metric stays fixed, so a trial adds only a row to the kernel matrix.
    """

    def __init__(self, model: Model, subject: str | None) -> None:
        self._shared = model.shared
        self._hyper = model.hyper
        self._known = None if subject is None else model.subjects[subject]
        self._start = model.person(subject)
        self.base = self._start  # what the session's head builds on; a session puts a refit here while channels are bad
        self._heads = model.heads_for(subject)
        n_classes = len(model.classes)
        self._window = replace(model.stranger, root=self._start.root, offset=self._start.offset)
        self._n_broad_views = model.features.n_broad_views
        self._trials: list[KeptTrial] = []
        self._gram = np.zeros((n_classes, 0, 0))
        self._votes = np.zeros((n_classes, 0, 1 if self._known else self._heads.shape[1]))
        self._source_spread = np.ones((n_classes, 1, 1))
        self._retired: deque[tuple[KeptTrial, int]] = deque(maxlen=KEPT_LABELLED - WINDOW_LABELLED)
        self._weights: Array | None = None  # of the votes, once the session has a head
        self._labels_changed = False
        self._unfitted = 0

    def probabilities(self, logs: Blocks, settled: float) -> Array:
        """`settled` says, from 0 to 1, how far the centre is the person's own."""
        vectors = tangent_vectors(logs, self._hyper) - self._start.offset
        if self._weights is None:
            return softmax(self.sureness(settled) * self._base_scores(vectors), axis=1)
        scores = (self._votes_on(vectors) @ self._weights).T + self._window.scores(vectors, self._hyper)
        return softmax(self._window.inverse_temperature * scores, axis=1)

    def sureness(self, settled: float) -> Array:
        """The inverse temperature, which turns the scores into log-odds."""
        if self._weights is not None:
            return self._window.inverse_temperature
        first = self.base.inverse_temperature
        last = first if self._known else self._shared.inverse_temperature
        return first + settled * self._hyper.settling_confidence * (last - first)

    def probabilities_of_one(self, logs: Blocks, settled: float) -> Array:
        """As `probabilities`. The person's head and the session's share a metric, so the trial is embedded once."""
        start = self._start
        window = self._window
        weights = self._weights
        if self.base is not start or (weights is None and not self._known):
            return self.probabilities(logs, settled)[0]
        vector = tangent_vectors(logs, self._hyper)[0] - start.offset
        embedded = self._embedded(vector, window.root)
        votes = self._scores(start, vector, *embedded)[:, None] if self._known else self._votes_on(vector[None])[:, 0]
        if weights is None:
            scores = start.inverse_temperature * votes[:, 0]
        else:
            scores = window.inverse_temperature * (votes @ weights + self._scores(window, vector, *embedded))
        odds = np.exp(scores - scores.max())
        return odds / odds.sum()

    @property
    def labelled_share(self) -> float:
        return np.count_nonzero(self._window.labels >= 0) / max(1, len(self._window.labels))

    def margin(self, logs: Blocks) -> float:
        """For the second of two classes, by the head that the session began with."""
        scores = self._base_scores(tangent_vectors(logs, self._hyper) - self._start.offset)[0]
        return float(scores[1] - scores[0])

    def pause_margin(self) -> float:
        """The margin that the cohort leads one to expect of a pause."""
        pause, middle = self._base_scores(np.r_[self._shared.pause, np.zeros_like(self._shared.pause)])
        return float(np.diff(pause - middle)[0])

    def snapshot(self) -> Self:
        frozen = copy.copy(self)
        frozen._trials = self._trials.copy()
        frozen._retired = self._retired.copy()
        return frozen

    def trials(self) -> tuple[list[KeptTrial], Array]:
        """The trials that are kept, oldest first, and their labels."""
        pairs = [*self._retired, *zip(self._trials, self._window.labels, strict=True)]
        return [trial for trial, _ in pairs], np.array([label for _, label in pairs], int)

    def relabel(self, key: float, label: int) -> bool:
        """Give its label to a trial that was learned from before the label came. False if there is none."""
        for index in np.flatnonzero(self._window.labels < 0)[::-1]:
            if self._trials[index].key == key:
                labels = self._window.labels.copy()
                labels[index] = label
                self._labels_changed = True
                self._window = replace(self._window, labels=labels)
                return True
        return False

    def add(self, key: float, covariance: Array, logs: Blocks, label: int, centre: Centre) -> None:
        """Take a trial, with its logarithm at the centre before it; `centre` is the one after it."""
        if len(self._trials) == WINDOW_TRIALS:
            self._drop_oldest()
        self._trials.append(KeptTrial.of(key, covariance, self._n_broad_views))
        self._labels_changed |= label >= 0
        self._unfitted += 1
        window = self._window
        hyper = self._hyper
        self._window = replace(window, labels=np.r_[window.labels, label], dual=np.pad(window.dual, [(0, 0), (0, 1)]))
        if len(self._trials) in _SETTLING or len(self._trials) < _SETTLING[0]:
            self._recentre(centre)
            return
        vector = cut_back(tangent_vectors(logs, hyper) - window.offset, window.support, centre.layout, hyper)
        row, norm = window.similarity(vector, hyper)
        itself = gram_matrix(np.zeros((len(row), 1, 1)), hyper)
        self._gram = np.block([[self._gram, row.mT], [row, itself]])
        self._votes = np.concatenate([self._votes, self._votes_on(vector)], axis=1)
        self._window = replace(
            self._window, support=np.r_[window.support, vector], support_norms=np.c_[window.support_norms, norm]
        )

    def refit(self) -> None:
        window = self._window
        hyper = self._hyper
        due = self._labels_changed or len(window.labels) in _SETTLING or self._unfitted >= _GROWTH * len(window.labels)
        if len(window.labels) < _SETTLING[0] or not due:
            return
        hyper = replace(
            hyper,
            noise=hyper.alpha * hyper.noise,
            common_weight_spread=hyper.session_common_spread,
            source_weight_spread=0,
        )
        caution = 1 + (hyper.trusted_labels / max(1, int((window.labels >= 0).sum()))) ** 2
        head = fit_head(self._gram, self._votes, window.labels, np.zeros(len(window.labels)), hyper, caution)
        scores = head.scores(self._gram, self._votes)
        # The kernel term's own level always goes. The votes' level is near zero already, and is corrected by degrees.
        doubt = _LEVEL_TRIALS / (len(window.labels) + _LEVEL_TRIALS) * (self._votes @ head.weights).mean(axis=1)
        self._weights = head.weights
        self._window = replace(
            window,
            dual=head.dual,
            linear=np.zeros_like(window.linear),
            intercept=intercept_of(scores, head.memberships, self._shared.expected) + doubt,
            inverse_temperature=self._inverse_temperature(head.weights),
        )
        self._labels_changed = False
        self._unfitted = 0

    def _inverse_temperature(self, weights: Array) -> Array:
        labels = self._window.labels
        if len(rows := np.flatnonzero(labels >= 0)) < _SETTLING[1]:
            return (self._known or self._shared).inverse_temperature
        if not self._labels_changed:
            return self._window.inverse_temperature
        gram = self._gram[:, rows][:, :, rows].mean(axis=0)
        borrowed = self._votes[:, rows] @ weights
        return held_out_inverse_temperature(gram, borrowed, labels[rows], np.zeros(len(rows)), self._hyper)

    def _votes_on(self, vectors: Array) -> Array:
        if self._known:
            return self._base_scores(vectors).T[..., None]
        return vectors @ self._heads.mT / self._source_spread

    def _base_scores(self, vectors: Array) -> Array:
        return self.base.scores(vectors + (self._start.offset - self.base.offset), self._hyper)

    def _embedded(self, vector: Array, root: Blocks) -> tuple[Array, Array]:
        return Embedding(distinct(root), self._hyper.diagonal_weight).pulled_back(vector)

    def _scores(self, head: SubjectModel, vector: Array, pulled: Array, norms: Array) -> Array:
        similarity = kernel(pulled @ head.support.T, norms, head.support_norms, self._hyper)[:, 0]
        return head.linear @ vector + head.intercept + np.vecdot(similarity, head.dual)

    def _recentre(self, centre: Centre) -> None:
        hyper = self._hyper
        root = self._start.root
        logs = (centre.log_blocks(trial.covariance[None], hyper.shrinkage) for trial in self._trials)
        vectors = np.concatenate([tangent_vectors(blocks, hyper) for blocks in logs])
        vectors = cut_back(vectors, vectors, centre.layout, hyper) - self._start.offset
        if not self._known:
            self._source_spread = spread_under(self._shared.root, vectors, hyper)[:, None, None]
            root = scaled(self._shared.root, self._source_spread.ravel())
        points = Embedding(root, hyper.diagonal_weight).embed(vectors)
        self._gram = gram_matrix(points, hyper)
        self._votes = self._votes_on(vectors)
        self._window = replace(self._window, root=root, support=vectors, support_norms=np.vecdot(points, points))

    def _drop_oldest(self) -> None:
        window = self._window
        labelled = window.labels >= 0
        index = int(np.argmax(labelled if labelled.sum() > WINDOW_LABELLED else ~labelled))
        trial = self._trials.pop(index)
        kept = np.arange(len(labelled)) != index
        if labelled[index]:
            self._retired.append((trial, window.labels[index]))
        self._gram = self._gram[:, kept][:, :, kept]
        self._votes = self._votes[:, kept]
        self._window = replace(
            window,
            support=window.support[kept],
            labels=window.labels[kept],
            support_norms=window.support_norms[:, kept],
            dual=window.dual[:, kept],
        )


class Imbalance:
    """Tells when one of two classes is commoner, and how far that has dragged the running centre towards it.

    A centre is the mean of the trials, so it lies between the classes only if they are equally common. Without labels,
    three things show that they are not. The scores become a lopsided mixture. Their mean moves away from that of the
    pauses, which belong to no class. And for a known person, the centre moves along the class direction, which drift
    does less. Each pair of a class share and a separation is weighed by all that there is of these.
    """

    def __init__(self, hyper: Hyperparameters, known: bool) -> None:
        self._hyper = hyper
        self._known = known
        self._seen = 0
        self._shift = 0.0  # of the running centre, in margins
        self._start_share = 1.0  # of the centre's weight, which its start still has
        self._trials: deque[tuple[float, float]] = deque(maxlen=_WINDOW_TRIALS)
        self._past_pauses: deque[float] = deque(maxlen=_WINDOW_TRIALS)  # each trial's margin less its pause's
        self._correction = 0.0  # of the log-odds

    def add(self, margin: float, pause: float | None, step: float, probabilities: Array) -> None:
        """A trial that took the centre `step` of the way towards it. `margin` is from a head that does not learn."""
        self._seen += 1
        if self._known or self._seen > _UNSETTLED_TRIALS:
            self._trials.append((margin + self._shift, logit(np.clip(probabilities[1], 1e-6, 1 - 1e-6))))
        if pause is not None:
            self._past_pauses.append(margin - pause)
        self._shift += step * margin
        self._start_share *= 1 - step
        if len(self._trials) >= _FEWEST_TRIALS:
            margins, log_odds = np.array(self._trials).T
            dragged = 1 - self._start_share
            beyond = mean_beyond_boundary(margins, np.array(self._past_pauses), self._known, self._hyper)
            self._correction = dragged * log_odds.std() * beyond

    def corrected(self, probabilities: Array, labelled_share: float) -> Array:
        """Labels level the classes by themselves, in the head's intercept."""
        if not self._correction:
            return probabilities
        second = expit(logit(probabilities[..., 1]) + (1 - labelled_share) * self._correction)
        return np.stack([1 - second, second], axis=-1)


def mean_beyond_boundary(margins: Array, past_pauses: Array, known: bool, hyper: Hyperparameters) -> float:
    """How far the margins' mean lies past the midpoint of the classes, in standard deviations: the posterior mean.

    A `known` person's margins are zero at the midpoint of their calibration.
    """
    if (spread := margins.std()) < 1e-12:
        return 0
    scores = (margins - margins.mean()) / spread
    noise = 1 / np.sqrt(1 + _SHARES * (1 - _SHARES) * _SEPARATIONS**2)
    gap = _SEPARATIONS * noise
    beyond = gap * (_SHARES - 0.5)

    def density(share: Array, mean: Array) -> Array:
        return (share / noise)[..., None] * np.exp(-(((scores - mean[..., None]) / noise[..., None]) ** 2) / 2)

    mixture = density(1 - _SHARES, -gap * _SHARES) + density(_SHARES, gap * (1 - _SHARES))
    evidence = np.log(mixture + _OUTLIERS * np.exp(-(scores**2) / 8) + 1e-300).sum(axis=-1)
    if known:
        variance = hyper.drift_spread**2 + 1 / len(margins)
        evidence -= (margins.mean() / spread - beyond) ** 2 / (2 * variance)
    unequal = hyper.imbalance_prior if known else hyper.unknown_imbalance_prior
    if len(past_pauses) >= _FEWEST_TRIALS:
        variance = hyper.pause_spread**2 + past_pauses.var() / spread**2 / len(past_pauses)
        evidence -= (past_pauses.mean() / spread - beyond) ** 2 / (2 * variance)
        unequal = hyper.pause_imbalance_prior
    prior = np.where(_SHARES == 0.5, 1 - unequal, unequal / (len(_SHARES) - 1)) * _SEPARATION_PRIOR
    return float(np.vdot(softmax(evidence + np.log(prior)), beyond))
