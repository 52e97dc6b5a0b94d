"""Fitting the shared part from a cohort, at a cost that grows linearly with its subjects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, solve

from bci_mtml.core.limits import check_memory
from bci_mtml.core.spd import psd_power
from bci_mtml.core.types import Array
from bci_mtml.decoder.head import PersonalKernel, SubjectData, fit_inverse_temperature, fit_subject, spread_of
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Shared, SubjectModel, tangent_vectors
from bci_mtml.metric.scatter import Embedding, shared_metric
from bci_mtml.preprocessing.recentring import Centre

_POPULATION_TRIALS = 24  # a subject, to set the confidence for an unknown person


def check_size(trial_counts: Array, n_classes: int, n_views: int, size: int) -> None:
    features, trials, most = (
        n_views * size * (size + 1) // 2,
        int(trial_counts.sum()),
        int(trial_counts.max()),
    )
    kernels = 3 * n_classes * float((trial_counts.astype(float) ** 2).sum())
    numbers = (2 * trials + 6 * n_classes * most) * features + kernels + 3 * min(trials, features) ** 2
    remedy = "Use fewer channels, subjects or sessions (`channels=`, `subjects=`, `sessions=`)."
    check_memory(8 * numbers, f"Fitting {trials} trials of {features} features", remedy)


def fit_cohort(
    cohort: Sequence[SubjectData], rank: int, share_metric: bool, share_head: bool
) -> tuple[Shared, list[SubjectModel]]:
    """The shared part, and each subject's. No subject's head borrows from its own labels twice."""
    counts, hyper = np.array([len(own.labels) for own in cohort]), cohort[0].hyper
    scatter = sum(count * own.scatter for count, own in zip(counts, cohort, strict=True)) / counts.sum()
    identity = np.eye(scatter.shape[-1])
    isotropic = np.trace(scatter, axis1=-2, axis2=-1)[..., None, None] * identity / len(identity)
    scatter = scatter + 1e-6 * isotropic if share_metric else isotropic
    metric = shared_metric(scatter)
    root = psd_power(metric, 0.5)
    kernels = [PersonalKernel.of(own, scatter, metric, rank) for own in cohort]
    solved = [_shared_head(cohort, kernels, root[label], label) for label in range(len(root))]
    heads, spreads = (
        np.stack([head for head, _ in solved]) * share_head,
        np.stack([s for _, s in solved], axis=1),
    )
    # The sum of the heads but its own shows how the shared part does on a subject that it has not met.
    others = hyper.source_weight_prior * (heads.sum(axis=1) - heads.swapaxes(0, 1)) / spreads[..., None]
    scores = [own.vectors @ head.T for own, head in zip(cohort, others, strict=True)]
    labels, n_classes = np.concatenate([own.labels for own in cohort]), len(root)
    pooled = np.concatenate(scores)
    expected = np.stack([pooled[labels == label].mean(axis=0) for label in range(n_classes)])
    centre = Centre.of(np.stack([own.centre.mean for own in cohort]))
    inverse_temperature = fit_inverse_temperature(pooled, labels, n_classes, hyper)
    shared = Shared(
        centre=centre,
        scatter=scatter,
        metric=metric,
        root=root,
        heads=heads,
        expected=expected - expected.mean(axis=0),
        inverse_temperature=inverse_temperature,
    )
    everyone = np.arange(len(cohort))
    people = [fit_subject(cohort[i], kernels[i], shared, spreads[i], everyone != i) for i in range(len(cohort))]
    return shared, people


def _shared_head(
    cohort: Sequence[SubjectData], kernels: Sequence[PersonalKernel], root: Array, label: int
) -> tuple[Array, Array]:
    """One class's shared head, split by the subject whose labels each part comes from; and their spreads."""
    n_features, n_trials = cohort[0].vectors.shape[1], sum(len(own.labels) for own in cohort)
    hyper = cohort[0].hyper
    spreads, points = np.empty(len(cohort)), np.empty((n_trials, n_features))
    rows = np.split(points, np.cumsum([len(own.labels) for own in cohort])[:-1])
    for index, own in enumerate(cohort):
        embedded = own.points(root)
        spreads[index] = spread_of(embedded)
        rows[index][:] = embedded[: len(own.labels)] / spreads[index]
    # Whitening by each subject's own kernel leaves one plain ridge problem.
    whiteners = [np.linalg.cholesky(kernel.precision[label]).T for kernel in kernels]
    for block, whitener in zip(rows, whiteners, strict=True):
        block[:] = whitener @ block
    targets = [whitener @ own.targets[label] for whitener, own in zip(whiteners, cohort, strict=True)]
    if n_features <= n_trials:
        moments = np.stack([target @ block for target, block in zip(targets, rows, strict=True)], axis=1)
        heads = _ridge(points.T @ points, moments, hyper.shared_head).T
    else:
        heads = (
            _ridge(points @ points.T, block_diag(*(target[:, None] for target in targets)), hyper.shared_head).T
            @ points
        )
    return Embedding(root, hyper.diagonal_weight).pull_back(heads), spreads


def _ridge(gram: Array, right: Array, variance: float) -> Array:
    gram[np.diag_indices_from(gram)] += 1 / variance
    return solve(gram, right, assume_a="pos", overwrite_a=True, check_finite=False)


def fit_target(data: SubjectData, shared: Shared, rank: int, sources: Array) -> SubjectModel:
    own = PersonalKernel.of(data, shared.scatter, shared.metric, rank)
    spread = spread_of(data.points(shared.root))
    return fit_subject(data, own, shared, spread, sources)


def fit_population(
    shared: Shared, covariances: Array, labels: Array, rows: Sequence[Array], hyper: Hyperparameters
) -> SubjectModel:
    """The model for a person of whom nothing is known: the shared part at the cohort's centre.

    Its confidence is set on the cohort's trials (`rows` by subject), each scored without its subject's head.
    """
    labelled = [own[labels[own] >= 0] for own in rows]
    picks = [own[:: max(1, len(own) // _POPULATION_TRIALS)][:_POPULATION_TRIALS] for own in labelled]
    picked, source = np.concatenate(picks), np.repeat(range(len(rows)), list(map(len, picks)))
    vectors = tangent_vectors(shared.centre.logs(covariances[picked], hyper.shrinkage), hyper)
    n_classes, offset, nothing = len(shared.root), np.zeros(vectors.shape[1]), np.zeros(0, int)
    sample = vectors[:: max(1, len(vectors) // 50)]
    data = SubjectData(shared.centre, offset, sample, nothing, np.ones((0, 1)), n_classes, hyper)
    population = fit_target(data, shared, 0, np.ones(len(rows), bool))
    own_votes = np.concatenate([vectors[source == index] @ shared.heads[:, index].T for index in range(len(rows))])
    scores = population.scores(vectors, hyper) - hyper.source_weight_prior * own_votes / spread_of(
        data.points(shared.root)
    )
    return replace(
        population,
        inverse_temperature=fit_inverse_temperature(
            scores, labels[picked], n_classes, replace(hyper, temperature_spread=2)
        ),
    )
