"""One subject's recentred trials, ready to be fitted."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.decoder.head import noise_covariance, targets_of
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import SubjectModel, spread_of, tangent_vectors
from bci_mtml.metric.scatter import Embedding, class_scatter
from bci_mtml.preprocessing.recentring import Centre

BLOCK_TRIALS = 600  # more are solved in blocks and averaged, so that the cost grows linearly
_SPREAD_TRIALS = 64  # enough to tell a scale


@dataclass(frozen=True, kw_only=True)
class SubjectData:
    centre: Centre
    offset: Array
    vectors: Array  # (trials, features)
    labels: Array  # −1 for none
    runs: Array
    newest: Array  # the trials of the session that `centre` belongs to
    n_classes: int
    hyper: Hyperparameters

    @classmethod
    def of(
        cls, covariances: Array, labels: Array, runs: Array, n_classes: int, hyper: Hyperparameters
    ) -> "SubjectData":
        centre = Centre.of(covariances)
        vectors = tangent_vectors(centre.logs(covariances, hyper.shrinkage), hyper)
        vectors = cut_back(vectors, vectors, hyper)
        offset = vectors.mean(axis=0)
        return cls(
            centre=centre,
            offset=offset,
            vectors=vectors - offset,
            labels=labels,
            runs=np.unique(runs, return_inverse=True)[1],
            newest=np.ones(len(labels), bool),
            n_classes=n_classes,
            hyper=hyper,
        )

    def after(self, earlier: SubjectModel) -> "SubjectData":
        """With the trials of a subject's earlier sessions in front."""
        return replace(
            self,
            vectors=np.r_[earlier.support, self.vectors],
            labels=np.r_[earlier.labels, self.labels],
            runs=np.r_[earlier.runs, self.runs + earlier.runs.max(initial=-1) + 1],
            newest=np.r_[np.zeros(len(earlier.labels), bool), self.newest],
        )

    @cached_property
    def blocks(self) -> list[Array]:
        """The trials, dealt out so that each block has its share of every class and run."""
        count, order = -(-len(self.labels) // BLOCK_TRIALS), np.lexsort((self.runs, self.labels))
        return [np.sort(order[start::count]) for start in range(count)]

    @cached_property
    def labelled_blocks(self) -> list[Array]:
        return [rows for block in self.blocks if len(rows := block[self.labels[block] >= 0])]

    @cached_property
    def n_labelled(self) -> int:
        return int((self.labels >= 0).sum())

    @cached_property
    def contrasts(self) -> Array:
        total = np.zeros((self.n_classes, self.vectors.shape[1]))
        for rows in self.labelled_blocks:
            noise = noise_covariance(self.labels[rows], self.runs[rows], self.hyper)
            total += np.linalg.solve(noise, targets_of(self.labels[rows], self.n_classes).T).T @ self.vectors[rows]
        return total / max(self.n_labelled, 1)

    @property
    def scatter(self) -> Array:
        return class_scatter(self.contrasts, len(self.centre.root), self.hyper.own_class)

    def spread(self, root: Array) -> Array:
        return spread_under(root, self.vectors, self.hyper)


def spread_under(root: Array, vectors: Array, hyper: Hyperparameters) -> Array:
    """The trials' spread under each class's metric."""
    rows = np.linspace(0, len(vectors) - 1, min(len(vectors), _SPREAD_TRIALS)).astype(int)
    return spread_of(Embedding(root, hyper.diagonal_weight).embed(vectors[rows]))


def cut_back(vectors: Array, usual: Array, hyper: Hyperparameters) -> Array:
    """The vectors, with those shortened that are far longer than the `usual` ones."""
    longest = max(hyper.longest * np.sqrt(np.median(np.vecdot(usual, usual))), 1e-12)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True) / longest, 1)
