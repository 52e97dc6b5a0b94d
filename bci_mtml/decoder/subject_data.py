"""One subject's recentred trials, ready to be fitted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bci_mtml.core.blocks import Blocks, Layout, lengths, parts_of
from bci_mtml.core.types import Array
from bci_mtml.decoder.head import noise_covariance, targets_of
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import SubjectModel, spread_of, tangent_vectors
from bci_mtml.decoder.recorded import BandsThrough, Recorded
from bci_mtml.metric.solvers.scatter import Embedding, class_scatter
from bci_mtml.preprocessing.band_centre import BandCentre, spatial_filters
from bci_mtml.preprocessing.recentring import Centre

BATCH_TRIALS = 600  # more are solved in batches and averaged, so that the cost grows linearly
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
    def of(cls, recorded: Recorded, n_classes: int, hyper: Hyperparameters) -> Self:
        """On the broad band."""
        centre = Centre.of(recorded.covariances, hyper.shrinkage)
        vectors = tangent_vectors((centre.logs(recorded.covariances, hyper.shrinkage),), hyper)
        vectors = cut_back(vectors, vectors, centre.layout, hyper)
        offset = vectors.mean(axis=0)
        return cls(
            centre=centre,
            offset=offset,
            vectors=vectors - offset,
            labels=recorded.labels,
            runs=np.unique(recorded.runs, return_inverse=True)[1],
            newest=np.ones(len(vectors), bool),
            n_classes=n_classes,
            hyper=hyper,
        )

    def with_bands(self, bands_through: BandsThrough, basis: Array) -> Self:
        hyper = self.hyper
        covariances = bands_through(spatial_filters(self.centre, basis))
        centre = Centre.of(covariances, hyper.shrinkage)
        vectors = hyper.band_weight * tangent_vectors((centre.logs(covariances, hyper.shrinkage),), hyper)
        vectors = cut_back(vectors, vectors, centre.layout, hyper)
        offset = vectors.mean(axis=0)
        return replace(
            self,
            centre=BandCentre.around(self.centre, basis, centre),
            offset=np.r_[self.offset, offset],
            vectors=np.c_[self.vectors, vectors - offset],
        )

    @classmethod
    def of_model(cls, subject: SubjectModel, hyper: Hyperparameters) -> Self:
        """The trials behind a fitted subject."""
        return cls(
            centre=subject.centre,
            offset=subject.offset,
            vectors=subject.support,
            labels=subject.labels,
            runs=subject.runs,
            newest=np.ones(len(subject.labels), bool),
            n_classes=len(subject.linear),
            hyper=hyper,
        )

    def without_bands(self) -> Self:
        length = lengths(self.centre.layout)[0]
        return replace(
            self, centre=self.centre.broadband, offset=self.offset[:length], vectors=self.vectors[:, :length]
        )

    def after(self, earlier: SubjectModel) -> Self:
        """With the trials of a subject's earlier sessions in front."""
        return replace(
            self,
            vectors=np.r_[earlier.support, self.vectors],
            labels=np.r_[earlier.labels, self.labels],
            runs=np.r_[earlier.runs, self.runs + earlier.runs.max(initial=-1) + 1],
            newest=np.r_[np.zeros(len(earlier.labels), bool), self.newest],
        )

    @cached_property
    def batches(self) -> list[Array]:
        """The trials, dealt out so that each batch has its share of every class and run."""
        count = -(-len(self.labels) // BATCH_TRIALS)
        order = np.lexsort((self.runs, self.labels))
        return [np.sort(order[start::count]) for start in range(count)]

    @cached_property
    def labelled_batches(self) -> list[Array]:
        return [rows for batch in self.batches if len(rows := batch[self.labels[batch] >= 0])]

    @cached_property
    def n_labelled(self) -> int:
        return int((self.labels >= 0).sum())

    @cached_property
    def contrasts(self) -> Array:
        total = np.zeros((self.n_classes, self.vectors.shape[1]))
        for rows in self.labelled_batches:
            noise = noise_covariance(self.labels[rows], self.runs[rows], self.hyper)
            total += np.linalg.solve(noise, targets_of(self.labels[rows], self.n_classes).T).T @ self.vectors[rows]
        return total / max(self.n_labelled, 1)

    @property
    def scatter(self) -> Blocks:
        return class_scatter(self.contrasts, self.centre.layout)

    def spread(self, root: Blocks) -> Array:
        return spread_under(root, self.vectors, self.hyper)


def spread_under(root: Blocks, vectors: Array, hyper: Hyperparameters) -> Array:
    """The trials' spread under each class's metric."""
    rows = np.linspace(0, len(vectors) - 1, min(len(vectors), _SPREAD_TRIALS)).astype(int)
    return spread_of(Embedding(root, hyper.diagonal_weight).embed(vectors[rows]))


def cut_back(vectors: Array, usual: Array, layout: Layout, hyper: Hyperparameters) -> Array:
    """The vectors, with each block shortened where it is far longer than in the `usual` ones."""
    parts = []
    for part, usual_part in zip(parts_of(vectors, layout), parts_of(usual, layout), strict=True):
        longest = max(hyper.longest * np.sqrt(np.median(np.vecdot(usual_part, usual_part))), 1e-12)
        parts.append(part / np.maximum(np.linalg.norm(part, axis=1, keepdims=True) / longest, 1))
    return np.hstack(parts)
