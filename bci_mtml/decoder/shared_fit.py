"""The shared part, at a cost that grows linearly with the subjects and their trials."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bci_mtml.core.blocks import Blocks
from bci_mtml.core.types import Array
from bci_mtml.decoder.head import Precision, fit_inverse_temperature, noise_covariance, targets_of
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Shared, SubjectModel, spread_ratio
from bci_mtml.decoder.subject_data import SubjectData
from bci_mtml.metric.solvers.scatter import Embedding, square_root
from bci_mtml.preprocessing.band_centre import BandCentre
from bci_mtml.preprocessing.recentring import Centre


def cohort_scatter(cohort: Sequence[SubjectData]) -> Blocks:
    """The mean of the subjects', weighted by their labelled trials."""
    total = sum(subject.n_labelled for subject in cohort)
    sums = [np.zeros_like(block) for block in cohort[0].scatter]
    for subject in cohort:
        for block, scatter in zip(sums, subject.scatter, strict=True):
            block += subject.n_labelled / total * scatter
    return tuple(sums)


def fit_shared(cohort: Sequence[SubjectData], share_metric: bool, share_head: bool, start: Shared | None) -> Shared:
    """With a `start`, every source counts the same. The centre is that of the new ones, who wear the user's cap."""
    hyper = cohort[0].hyper
    n_classes = cohort[0].n_classes
    counts = np.array([subject.n_labelled for subject in cohort])
    share = len(cohort) / (len(cohort) + (start.heads.shape[1] if start else 0))
    scatter = tuple(
        block + 1e-6 * _isotropic(block) if share_metric else _isotropic(block) for block in cohort_scatter(cohort)
    )
    if start:
        scatter = tuple(share * new + (1 - share) * old for new, old in zip(scatter, start.scatter, strict=True))
    metric = square_root(scatter)
    root = square_root(metric)
    spreads = [subject.spread(root)[:, None] for subject in cohort]
    heads = np.stack([source_head(*pair, root) for pair in zip(cohort, spreads, strict=True)], axis=1)
    # The sum of the heads but its own shows how the shared part does on a subject that it has not met.
    has_others = np.count_nonzero(counts) > 1
    total = heads.sum(axis=1)
    scores = np.hstack(
        [
            (total - has_others * heads[:, index]) / spreads[index] @ subject.vectors[subject.labels >= 0].T
            for index, subject in enumerate(cohort)
        ]
    )
    labels = np.concatenate([subject.labels[subject.labels >= 0] for subject in cohort])
    scale = share_head * _score_scale(scores, labels if has_others else None, hyper)
    scores = scale * scores.T
    expected = np.stack([_mean_or_zero(scores[labels == label]) for label in range(n_classes)])
    shared = Shared(
        centre=_mean_centre([subject.centre for subject in cohort], hyper),
        contrasts=np.average([subject.contrasts for subject in cohort], axis=0, weights=counts),
        scatter=scatter,
        metric=metric,
        root=root,
        heads=heads * scale,
        expected=expected - expected.mean(axis=0),
        inverse_temperature=fit_inverse_temperature(scores, labels, n_classes, hyper),
    )
    if not start:
        return shared
    earlier_heads = start.heads * spread_ratio(metric, start.metric)[:, None, None]
    return replace(
        shared,
        contrasts=share * shared.contrasts + (1 - share) * start.contrasts,
        heads=np.concatenate([share * shared.heads, (1 - share) * earlier_heads], axis=1),
        expected=share * shared.expected + (1 - share) * start.expected,
        inverse_temperature=share * shared.inverse_temperature + (1 - share) * start.inverse_temperature,
    )


def source_head(data: SubjectData, spread: Array, root: Blocks) -> Array:
    """Ridge regression under the shared metric, within runs."""
    hyper = data.hyper
    head = np.zeros_like(data.contrasts)
    embedding = Embedding(root, hyper.diagonal_weight)
    for rows in data.labelled_batches:
        points = embedding.embed(data.vectors[rows]) / spread[..., None]
        ridge = hyper.source_ridge + hyper.source_ridge_a_trial * len(rows)
        noise = noise_covariance(data.labels[rows], data.runs[rows], hyper) * (ridge / hyper.noise)
        dual = Precision(points @ points.mT, noise) @ targets_of(data.labels[rows], data.n_classes)
        head += embedding.pull_back(dual[:, None] @ points)[:, 0] / len(data.labelled_batches)
    return head


def fit_population(
    shared: Shared, cohort: Sequence[SubjectData], samples: Sequence[tuple[Array, Array]]
) -> SubjectModel:
    """The model for a person of whom nothing is known: the shared part at the cohort's centre.

    Its confidence is set on each source's `samples`, which are vectors at that centre and their labels. They are
    scored without that source's head.
    """
    hyper = cohort[0].hyper
    spread = np.mean([subject.spread(shared.root) for subject in cohort], axis=0)
    heads = shared.heads / spread[:, None, None]
    linear = heads.sum(axis=1)
    scores = np.concatenate([vectors @ (linear - heads[:, index]).T for index, (vectors, _) in enumerate(samples)])
    labels = np.concatenate([labels for _, labels in samples])
    wide_prior = replace(hyper, temperature_spread=2)
    return SubjectModel.unknown(shared, linear, fit_inverse_temperature(scores, labels, len(linear), wide_prior))


def _isotropic(scatter: Array) -> Array:
    size = scatter.shape[-1]
    return np.trace(scatter, axis1=-2, axis2=-1)[..., None, None] * np.eye(size) / size


def _mean_or_zero(scores: Array) -> Array:
    return scores.sum(axis=0) / max(len(scores), 1)


def _mean_centre(centres: Sequence[Centre], hyper: Hyperparameters) -> Centre:
    broad = Centre.of(np.stack([centre.mean for centre in centres]), hyper.shrinkage)
    if not (banded := [centre for centre in centres if isinstance(centre, BandCentre)]):
        return broad
    bands = Centre.of(np.stack([centre.bands.mean for centre in banded]), hyper.shrinkage)
    return BandCentre.around(broad, banded[0].basis, bands)


def _score_scale(scores: Array, labels: Array | None, hyper: Hyperparameters) -> float:
    """The slope of the targets on held-out scores (classes, trials), drawn towards that of a usual cohort."""
    if (length := np.sqrt(np.mean(scores**2) * len(scores))) < 1e-12:
        return 0
    count, explained = (0, 0) if labels is None else (len(labels), np.vdot(targets_of(labels, len(scores)), scores))
    usual = hyper.shared_score * hyper.shared_score_trials
    slope = (max(explained / length, 0) + usual) / (count + hyper.shared_score_trials) / length
    return min(slope, hyper.most_source_scale)
