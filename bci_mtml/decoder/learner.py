"""Learning during a session, one trial at a time, in bounded time and memory."""

import copy
from collections import deque
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import softmax

from bci_mtml.core.spd import to_matrices, to_vectors
from bci_mtml.core.types import Array
from bci_mtml.decoder.head import Head, fit_head, held_out_inverse_temperature, intercept_of
from bci_mtml.decoder.model import Model, SubjectModel, gram_matrix, kernel, tangent_vectors
from bci_mtml.decoder.self_training import self_trained
from bci_mtml.decoder.subject_data import cut_back, spread_under
from bci_mtml.metric.scatter import Embedding
from bci_mtml.preprocessing.recentring import Centre

WINDOW_TRIALS, WINDOW_LABELLED, KEPT_LABELLED = 400, 300, 1000
_SETTLING = (4, 8, 16, 24, 32, 48, 64)  # at these counts the first trials are recentred again, at a better centre
_GROWTH = 0.03  # unlabelled trials change the head too little to refit it for each
_LEVEL_TRIALS = 8  # the model's own intercept is worth this many


class Learner:
    """A head on the session's newest trials, on top of the sources' heads, or of the person's own model if known.

    The metric stays fixed, so a trial adds only a row to the kernel matrix.
    """

    def __init__(self, model: Model, subject: str | None) -> None:
        self._shared, self._hyper = model.shared, model.hyper
        self._known = None if subject is None else model.subjects[subject]
        self._start = self._known or model.population_model
        self.voter = self._start  # a session puts a refit here while channels are bad
        self._heads, n_classes = model.heads_for(subject), len(model.classes)
        self._own = replace(
            model.population_model, root=self._start.root, offset=self._start.offset
        )  # holds the window
        self._covariances: list[Array] = []
        self._keys: list[float] = []  # by which a trial is recognised when its label comes
        self._gram = np.zeros((n_classes, 0, 0))
        self._votes = np.zeros((n_classes, 0, 1 if self._known else self._heads.shape[1]))
        self._source_spread = np.ones((n_classes, 1, 1))
        self._retired: deque[tuple[Array, int]] = deque(maxlen=KEPT_LABELLED - WINDOW_LABELLED)
        self._weights: Array | None = None
        self._labels_changed, self._unfitted = False, 0

    def probabilities(self, logs: Array, settled: float) -> Array:
        """`settled` says, from 0 to 1, how far the centre is the person's own."""
        vectors = tangent_vectors(logs, self._hyper) - self._start.offset
        if self._weights is None:
            first = self.voter.inverse_temperature
            last = first if self._known else self._shared.inverse_temperature
            sureness = first + settled * self._hyper.settling_confidence * (last - first)
            return softmax(sureness * self._voter_scores(vectors), axis=1)
        scores = (self._votes_on(vectors) @ self._weights).T + self._own.scores(vectors, self._hyper)
        return softmax(self._own.inverse_temperature * scores, axis=1)

    def probabilities_of_one(self, logs: Array, settled: float) -> Array:
        """As `probabilities`. The person's head and the session's share a metric, so the trial is embedded once."""
        start, own, weights = self._start, self._own, self._weights
        if self.voter is not start or (weights is None and not self._known):
            return self.probabilities(logs[None], settled)[0]
        vector = tangent_vectors(logs[None], self._hyper)[0] - start.offset
        embedded = self._embedded(vector, own.root)
        votes = self._scores(start, vector, *embedded)[:, None] if self._known else self._votes_on(vector[None])[:, 0]
        if weights is None:
            scores = start.inverse_temperature * votes[:, 0]
        else:
            scores = own.inverse_temperature * (votes @ weights + self._scores(own, vector, *embedded))
        odds = np.exp(scores - scores.max())
        return odds / odds.sum()

    def snapshot(self) -> Self:
        frozen = copy.copy(self)
        frozen._covariances, frozen._retired = self._covariances.copy(), self._retired.copy()
        return frozen

    def trials(self) -> tuple[Array, Array]:
        """The covariances and labels that are kept, oldest first."""
        pairs = [*self._retired, *zip(self._covariances, self._own.labels, strict=True)]
        return np.array([covariance for covariance, _ in pairs]), np.array([label for _, label in pairs], int)

    def relabel(self, key: float, label: int) -> bool:
        """Give its label to a trial that was learned from before the label came. False if there is none."""
        for index in np.flatnonzero(self._own.labels < 0)[::-1]:
            if self._keys[index] == key:
                labels = self._own.labels.copy()
                labels[index], self._labels_changed = label, True
                self._own = replace(self._own, labels=labels)
                return True
        return False

    def add(self, key: float, covariance: Array, logs: Array, label: int, centre: Centre) -> None:
        """Take a trial, with its logarithm at the centre before it; `centre` is the one after it."""
        if len(self._covariances) == WINDOW_TRIALS:
            self._drop_oldest()
        self._covariances.append(covariance.copy())
        self._keys.append(key)
        self._labels_changed, self._unfitted = self._labels_changed or label >= 0, self._unfitted + 1
        own, hyper = self._own, self._hyper
        self._own = replace(own, labels=np.r_[own.labels, label], dual=np.pad(own.dual, [(0, 0), (0, 1)]))
        if len(self._covariances) in _SETTLING or len(self._covariances) < _SETTLING[0]:
            self._recentre(centre)
            return
        vector = cut_back(tangent_vectors(logs[None], hyper) - own.offset, own.support, hyper)
        row, norm = own.similarity(vector, hyper)
        itself = gram_matrix(np.zeros((len(row), 1, 1)), hyper)
        self._gram = np.block([[self._gram, row.mT], [row, itself]])
        self._votes = np.concatenate([self._votes, self._votes_on(vector)], axis=1)
        self._own = replace(self._own, support=np.r_[own.support, vector], support_norms=np.c_[own.support_norms, norm])

    def refit(self) -> None:
        own, hyper = self._own, self._hyper
        due = self._labels_changed or len(own.labels) in _SETTLING or self._unfitted >= _GROWTH * len(own.labels)
        if len(own.labels) < _SETTLING[0] or not due:
            return
        if self._known:  # its vote counts in full, and most of what a kernel term can learn is in it already
            hyper = replace(hyper, source_weight_prior=1.0, source_weight_spread=0.1)
        else:
            spreads = hyper.session_weight_spread * np.array([hyper.common_weight_spread, hyper.source_weight_spread])
            hyper = replace(hyper, common_weight_spread=spreads[0], source_weight_spread=spreads[1])
        problem = self._gram, self._votes, own.labels, np.zeros(len(own.labels)), hyper
        supervised = fit_head(*problem)
        head = self_trained(supervised, *problem)
        scores = head.scores(self._gram, self._votes)
        # The kernel term's own level always goes. The votes' level is near zero already, and is corrected by degrees.
        doubt = _LEVEL_TRIALS / (len(own.labels) + _LEVEL_TRIALS) * (self._votes @ head.weights).mean(axis=1)
        self._weights, self._own = (
            head.weights,
            replace(
                own,
                dual=head.dual,
                linear=np.zeros_like(own.linear),
                intercept=intercept_of(scores, head.memberships, self._shared.expected) + doubt,
                inverse_temperature=self._inverse_temperature(supervised),
            ),
        )
        self._labels_changed, self._unfitted = False, 0

    def _inverse_temperature(self, head: Head) -> Array:
        labels = self._own.labels
        if len(rows := np.flatnonzero(labels >= 0)) < _SETTLING[1]:
            return (self._known or self._shared).inverse_temperature
        if not self._labels_changed:
            return self._own.inverse_temperature
        gram, borrowed = self._gram[:, rows][:, :, rows].mean(axis=0), self._votes[:, rows] @ head.weights
        return held_out_inverse_temperature(gram, borrowed, labels[rows], np.zeros(len(rows)), self._hyper)

    def _votes_on(self, vectors: Array) -> Array:
        if self._known:
            return self._voter_scores(vectors).T[..., None]
        return vectors @ self._heads.mT / self._source_spread

    def _voter_scores(self, vectors: Array) -> Array:
        return self.voter.scores(vectors + (self._start.offset - self.voter.offset), self._hyper)

    def _embedded(self, vector: Array, root: Array) -> tuple[Array, Array]:
        """The point pulled back (metrics, 1, features), and its squared norm. Two classes have one metric."""
        root = root[:1] if len(root) == 2 else root
        points = root @ to_matrices(vector.reshape(root.shape[1], -1)) @ root
        flat, diagonal = points.reshape(len(root), 1, -1), np.einsum("...ii->...i", points)
        diagonal *= self._hyper.diagonal_weight
        norms = np.vecdot(flat, flat)
        diagonal *= self._hyper.diagonal_weight
        return to_vectors(root @ points @ root).reshape(len(root), 1, -1), norms

    def _scores(self, head: SubjectModel, vector: Array, pulled: Array, norms: Array) -> Array:
        similarity = kernel(pulled @ head.support.T, norms, head.support_norms, self._hyper)[:, 0]
        return head.linear @ vector + head.intercept + np.vecdot(similarity, head.dual)

    def _recentre(self, centre: Centre) -> None:
        hyper, root = self._hyper, self._start.root
        vectors = tangent_vectors(centre.logs(np.stack(self._covariances), hyper.shrinkage), hyper)
        vectors = cut_back(vectors, vectors, hyper) - self._start.offset
        if not self._known:
            self._source_spread = spread_under(self._shared.root, vectors, hyper)[:, None, None]
            root = self._shared.root / np.sqrt(self._source_spread)[..., None]
        points = Embedding(root, hyper.diagonal_weight).embed(vectors)
        self._gram, self._votes = gram_matrix(points, hyper), self._votes_on(vectors)
        self._own = replace(self._own, root=root, support=vectors, support_norms=np.vecdot(points, points))

    def _drop_oldest(self) -> None:
        own = self._own
        labelled = own.labels >= 0
        index = int(np.argmax(labelled if labelled.sum() > WINDOW_LABELLED else ~labelled))
        covariance, kept = self._covariances.pop(index), np.arange(len(labelled)) != index
        del self._keys[index]
        if labelled[index]:
            self._retired.append((covariance, own.labels[index]))
        self._gram, self._votes = self._gram[:, kept][:, :, kept], self._votes[:, kept]
        self._own = replace(
            own,
            support=own.support[kept],
            labels=own.labels[kept],
            support_norms=own.support_norms[:, kept],
            dual=own.dual[:, kept],
        )
