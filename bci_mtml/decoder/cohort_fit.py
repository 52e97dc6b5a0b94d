"""Fitting the shared part from a cohort, at a cost that grows linearly with its subjects and their trials."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bci_mtml.core.limits import check_memory
from bci_mtml.core.spd import psd_power
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.decoder.head import Precision, fit_inverse_temperature, noise_covariance, targets_of
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Model, Shared, SubjectModel, spread_ratio, tangent_vectors
from bci_mtml.decoder.subject_data import BLOCK_TRIALS, SubjectData
from bci_mtml.metric.scatter import Embedding, shared_metric
from bci_mtml.preprocessing.findings import warn_of
from bci_mtml.preprocessing.quality import Montage
from bci_mtml.preprocessing.recentring import Centre
from bci_mtml.preprocessing.screening import SCREENED, screened

_POPULATION_TRIALS = 24  # a subject, to set the confidence for an unknown person


@dataclass(frozen=True, kw_only=True)
class Person:
    name: str
    covariances: Array  # (trials, views, d, d), in the amplifier's reference
    labels: Array  # positions among the classes, or −1
    runs: Array
    source: str | None = None  # for warnings of a bad signal; None where that is not the user's to mend


def montage_of(acquisition: Acquisition) -> Montage:
    return Montage.of(acquisition.ch_names, acquisition.n_channels, acquisition.average_reference)


def fit_cohort(
    people: Iterable[Person],
    classes: Array,
    acquisition: Acquisition,
    parameters: dict[str, Any],
    start: Model | None = None,
) -> tuple[Model, dict[str, SubjectData]]:
    """The shared part, and each person's recentred trials. The people join the sources of `start`."""
    hyper = start.hyper if start else Hyperparameters()
    data, samples = dict[str, SubjectData](), []
    for person in people:
        covariances, kept, findings = screened(person.covariances, montage_of(acquisition))
        if person.source:
            warn_of(findings, person.source, SCREENED)
        labels = person.labels[kept]
        data[person.name] = SubjectData.of(covariances, labels, person.runs[kept], len(classes), hyper)
        samples.append(population_sample(covariances, labels))
    cohort = list(data.values())
    shared = fit_shared(cohort, parameters["share_metric"], parameters["share_head"], start.shared if start else None)
    model = Model(
        parameters=parameters,
        hyper=hyper,
        classes=classes,
        acquisition=acquisition,
        sources=[*data, *(start.shared_part().sources if start else ())],
        shared=shared,
        subjects={},
        population_model=fit_population(shared, cohort, samples),
        default_subject=None,
        members=start.members if start else None,
    )
    return model, data


def check_size(trial_counts: Sequence[int], n_classes: int, n_views: int, size: int) -> None:
    matrix, trials, most = n_views * size**2, sum(trial_counts), max(trial_counts)
    block = min(most, BLOCK_TRIALS)
    kept = trials / 2 + (4 * n_classes + 3) * len(trial_counts)  # vectors, and each subject's metric and heads
    kept += 2 * sum(min(count, _POPULATION_TRIALS) for count in trial_counts)  # its sample, and their vectors
    working = max(6 * most, most + 4 * n_classes * block)  # recentring a subject; embedding a block
    numbers = (kept + working) * matrix + 5 * n_classes * block**2
    remedy = "Use fewer channels, subjects or sessions (`channels=`, `subjects=`, `sessions=`)."
    check_memory(8 * numbers, f"Fitting {trials} trials of {size} channels", remedy)


def fit_shared(
    cohort: Sequence[SubjectData], share_metric: bool, share_head: bool, start: Shared | None = None
) -> Shared:
    """With a `start`, every source counts the same, and the centre is that of the new ones, who have the user's cap."""
    hyper, n_classes = cohort[0].hyper, cohort[0].n_classes
    counts = np.array([own.n_labelled for own in cohort])
    scatter = sum(count * own.scatter for count, own in zip(counts, cohort, strict=True)) / counts.sum()
    identity = np.eye(scatter.shape[-1])
    isotropic = np.trace(scatter, axis1=-2, axis2=-1)[..., None, None] * identity / len(identity)
    scatter = scatter + 1e-6 * isotropic if share_metric else isotropic
    share = len(cohort) / (len(cohort) + (start.heads.shape[1] if start else 0))
    if start:
        scatter = share * scatter + (1 - share) * start.scatter
    metric = shared_metric(scatter)
    root = psd_power(metric, 0.5)
    spreads = [own.spread(root)[:, None] for own in cohort]
    heads = np.stack([_source_head(own, root, spread) for own, spread in zip(cohort, spreads, strict=True)], axis=1)
    # The sum of the heads but its own shows how the shared part does on a subject that it has not met.
    others = heads.sum(axis=1) - heads.swapaxes(0, 1) * (np.count_nonzero(counts) > 1)
    known = [(own.vectors[own.labels >= 0], own.labels[own.labels >= 0]) for own in cohort]
    scores = np.hstack([head / spread @ own.T for (own, _), head, spread in zip(known, others, spreads, strict=True)])
    labels = np.concatenate([own for _, own in known])
    scale = share_head * _score_scale(scores, labels if np.count_nonzero(counts) > 1 else None, hyper)
    scores = scale * scores.T
    expected = np.stack([scores[labels == label].mean(axis=0) for label in range(n_classes)])
    inverse_temperature = fit_inverse_temperature(scores, labels, n_classes, hyper)
    shared = Shared(
        centre=Centre.of(np.stack([own.centre.mean for own in cohort])),
        contrasts=np.average([own.contrasts for own in cohort], axis=0, weights=counts),
        scatter=scatter,
        metric=metric,
        root=root,
        heads=heads * (scale / hyper.source_weight_prior),
        expected=expected - expected.mean(axis=0),
        inverse_temperature=inverse_temperature,
    )
    if not start:
        return shared
    earlier_heads = start.heads * spread_ratio(metric, start.metric)[:, None, None]
    return replace(
        shared,
        contrasts=share * shared.contrasts + (1 - share) * start.contrasts,
        heads=np.concatenate([share * shared.heads, (1 - share) * earlier_heads], axis=1),
        expected=share * shared.expected + (1 - share) * start.expected,
        inverse_temperature=share * inverse_temperature + (1 - share) * start.inverse_temperature,
    )


def _source_head(data: SubjectData, root: Array, spread: Array) -> Array:
    """Ridge regression under the shared metric, within runs."""
    hyper, head = data.hyper, np.zeros_like(data.contrasts)
    embedding = Embedding(root, hyper.diagonal_weight)
    for rows in data.labelled_blocks:
        points, labels = embedding.embed(data.vectors[rows]) / spread[..., None], data.labels[rows]
        ridge = hyper.source_ridge + hyper.source_ridge_a_trial * len(rows)
        noise = noise_covariance(labels, data.runs[rows], hyper) * (ridge / hyper.noise)
        dual = Precision(points @ points.mT, noise) @ targets_of(labels, data.n_classes)
        head += embedding.pull_back(dual[:, None] @ points)[:, 0] / len(data.labelled_blocks)
    return head


def _score_scale(scores: Array, labels: Array | None, hyper: Hyperparameters) -> float:
    """The slope of the targets on held-out scores (classes, trials), drawn towards that of a usual cohort."""
    if (length := np.sqrt(np.mean(scores**2) * len(scores))) < 1e-12:
        return 0
    count, explained = (0, 0) if labels is None else (len(labels), np.vdot(targets_of(labels, len(scores)), scores))
    usual = hyper.shared_score * hyper.shared_score_trials
    slope = (max(explained / length, 0) + usual) / (count + hyper.shared_score_trials) / length
    return min(slope, hyper.most_source_scale)


def fit_population(
    shared: Shared, cohort: Sequence[SubjectData], samples: Sequence[tuple[Array, Array]]
) -> SubjectModel:
    """The model for a person of whom nothing is known: the shared part at the cohort's centre.

    Its confidence is set on some of each source's covariances and labels, scored without that source's head.
    """
    hyper = cohort[0].hyper
    parts = [tangent_vectors(shared.centre.logs(own, hyper.shrinkage), hyper) for own, _ in samples if len(own)]
    vectors, labels = np.concatenate(parts), np.concatenate([own for _, own in samples])
    sources = [index for index, (own, _) in enumerate(samples) if len(own)]
    own_votes = np.concatenate([own @ shared.heads[:, index].T for index, own in zip(sources, parts, strict=True)])
    spread = np.mean([own.spread(shared.root) for own in cohort], axis=0)
    linear = hyper.source_weight_prior * shared.heads.sum(axis=1) / spread[:, None]
    scores = vectors @ linear.T - hyper.source_weight_prior * own_votes / spread
    n_classes, none = len(linear), np.zeros(0, int)
    return SubjectModel(
        centre=shared.centre,
        offset=np.zeros(linear.shape[1]),
        contrasts=np.zeros_like(linear),
        factor=np.zeros((*shared.root.shape[:-1], 0)),
        root=shared.root,
        support=vectors[:0].copy(),
        labels=none,
        runs=none,
        support_norms=np.zeros((n_classes, 0)),
        dual=np.zeros((n_classes, 0)),
        linear=linear,
        intercept=np.zeros(n_classes),
        inverse_temperature=fit_inverse_temperature(scores, labels, n_classes, replace(hyper, temperature_spread=2)),
    )


def population_sample(covariances: Array, labels: Array) -> tuple[Array, Array]:
    known = np.flatnonzero(labels >= 0)
    rows = known[np.linspace(0, len(known) - 1, min(len(known), _POPULATION_TRIALS)).astype(int)]
    return covariances[rows], labels[rows]
