"""Fitting the shared part, and each person on top of it. Cohort members and new people take the same path.

The members' class means are enough for the shared part. Where their trials are at hand, those sharpen it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bci_mtml.decoder.class_means import REST, ClassMeans
from bci_mtml.decoder.head import (
    Precision,
    fit_head,
    held_out_inverse_temperature,
    intercept_of,
    most_probable_inverse_temperature,
    noise_covariance,
    targets_of,
)
from bci_mtml.decoder.model import (
    Embedding,
    Hyperparameters,
    Model,
    Setup,
    Shared,
    SubjectModel,
    class_scatter,
    gram_matrix,
    scaled,
    spread_of,
    spread_ratio,
    square_root,
    tangent_vectors,
    task_factor,
    view_weights,
)
from bci_mtml.decoder.recentring import BandCentre, Centre, band_whiteners, components_of, with_bands
from bci_mtml.utils.spd import Blocks, Layout, lengths, parts_of, psd_power
from bci_mtml.utils.types import Array
from bci_mtml.utils.validation import as_text

BATCH_TRIALS = 600  # more are solved in batches and averaged, so that the cost grows linearly
_SPREAD_TRIALS = 64  # enough to tell a scale


@dataclass(frozen=True, kw_only=True)
class SubjectData:
    """One person's recentred trials."""

    centre: Centre
    offset: Array
    vectors: Array  # (trials, features)
    labels: Array  # −1 for none
    runs: Array
    newest: Array  # the trials of the session that `centre` belongs to

    @classmethod
    def of(cls, covariances: Array, labels: Array, runs: Array, centre: Centre, hyper: Hyperparameters) -> Self:
        vectors = tangent_vectors(centre.log_blocks(covariances, hyper.shrinkage), hyper)
        vectors = cut_back(vectors, vectors, centre.layout, hyper)
        offset = vectors.mean(axis=0)
        return cls(
            centre=centre,
            offset=offset,
            vectors=vectors - offset,
            labels=labels,
            runs=np.unique(runs, return_inverse=True)[1],
            newest=np.ones(len(vectors), bool),
        )

    @classmethod
    def of_model(cls, subject: SubjectModel) -> Self:
        """The trials behind a fitted subject."""
        return cls(
            centre=subject.centre,
            offset=subject.offset,
            vectors=subject.support,
            labels=subject.labels,
            runs=subject.runs,
            newest=np.ones(len(subject.labels), bool),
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

    def contrasts(self, n_classes: int, hyper: Hyperparameters) -> Array:
        total = np.zeros((n_classes, self.vectors.shape[1]))
        for rows in self.labelled_batches:
            noise = noise_covariance(self.labels[rows], self.runs[rows], hyper)
            total += np.linalg.solve(noise, targets_of(self.labels[rows], n_classes).T).T @ self.vectors[rows]
        return total / max((self.labels >= 0).sum(), 1)


def fit_subject(data: SubjectData, model: Model, name: str) -> SubjectModel:
    hyper, shared = model.hyper, model.shared
    n_classes = len(model.classes)
    batches = data.batches
    contrasts = data.contrasts(n_classes, hyper)
    scatter = class_scatter(contrasts, data.centre.layout)
    n_labelled = (data.labels >= 0).sum() * (name not in model.sources)  # a member's are in the cohort's scatter
    own = max(hyper.subject_scatter_weight, n_labelled / (n_labelled + hyper.cohort_scatter_trials))
    factor = task_factor(shared.scatter, shared.metric, scatter, own, model.parameters["rank"])
    root = square_root(tuple(common + part @ part.mT for common, part in zip(shared.metric, factor, strict=True)))
    root = scaled(root, spread_under(root, data.vectors, hyper))
    heads = model.heads_for(name) / spread_under(shared.root, data.vectors, hyper)[:, None, None]
    norms, dual, scores, memberships = np.empty((4, n_classes, len(data.labels)))
    weights = np.zeros(heads.shape[1])
    # Averaging the batches' heads takes out noise, so each is regularised less.
    lighter = replace(hyper, noise=hyper.alpha * hyper.noise / np.sqrt(len(batches)))
    for rows in batches:
        points = Embedding(root, hyper.diagonal_weight).embed(data.vectors[rows])
        gram = gram_matrix(points, hyper)
        votes = data.vectors[rows] @ heads.mT
        head = fit_head(gram, votes, data.labels[rows], data.runs[rows], lighter)
        norms[:, rows] = np.vecdot(points, points)
        scores[:, rows] = head.scores(gram, votes)
        dual[:, rows] = head.dual / len(batches)
        memberships[:, rows] = head.memberships
        weights += head.weights / len(batches)
    inverse_temperature = shared.inverse_temperature
    for rows in data.labelled_batches[:1]:  # under the plain metric: the learned one has seen the labels
        gram = gram_matrix(data.vectors[rows] / spread_of(data.vectors), hyper)
        borrowed = weights @ heads @ data.vectors[rows].T
        inverse_temperature = held_out_inverse_temperature(gram, borrowed, data.labels[rows], data.runs[rows], hyper)
    return SubjectModel(
        centre=data.centre,
        offset=data.offset,
        contrasts=contrasts,
        factor=factor,
        root=root,
        support=data.vectors,
        labels=data.labels,
        runs=data.runs,
        support_norms=norms,
        dual=dual,
        linear=weights @ heads,
        intercept=intercept_of(scores, memberships * data.newest, shared.expected),
        inverse_temperature=inverse_temperature,
    )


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


class _Member(NamedTuple):
    contrasts: Array  # (classes, features): each class against the others
    pause: Array  # (1, features), or no row
    n_labelled: int
    trials: SubjectData | None = None

    def without_bands(self, length: int) -> "_Member":
        trials = self.trials and self.trials.without_bands()
        return _Member(self.contrasts[:, :length], self.pause[:, :length], self.n_labelled, trials)


class _Votes(NamedTuple):
    heads: Array  # (classes, members, features), for trials of unit spread
    spread: Array  # (classes,): that of a usual person
    expected: Array
    inverse_temperature: Array


def fit_cohort(
    means: dict[str, ClassMeans],
    setup: Setup,
    start: Model | None = None,
    trials_of: Callable[[str, Centre, Hyperparameters], SubjectData] | None = None,
) -> Model:
    """A model that knows no person yet. The members join the sources of `start`.

    `trials_of` gives a member's trials about a centre like the given one.
    """
    hyper = start.hyper if start else Hyperparameters(shrinkage=setup.parameters["shrinkage"])
    hyper = replace(hyper, alpha=setup.parameters["alpha"])
    classes = as_text(setup.classes)
    n_views = setup.features.n_broad_views
    overall = np.stack([person.means[_among(person, classes)].mean(axis=0) for person in means.values()])
    centre = Centre.of(overall[:, :n_views], hyper.shrinkage)
    if setup.features.bands:
        if start:
            components = start.shared.components
        else:
            broad = [_member(person, classes, centre, hyper) for person in means.values()]
            components = components_of(_scatter(broad, centre.layout)[0], setup.features.band_components)
        centre = with_bands(centre, overall[:, n_views:], components, hyper.shrinkage, np.inf)
    members = [_member(person, classes, centre, hyper) for person in means.values()]
    if trials_of:
        for index, name in enumerate(means):
            trials = trials_of(name, centre, hyper)
            members[index] = members[index]._replace(contrasts=trials.contrasts(len(classes), hyper), trials=trials)
    broadband = None
    if setup.features.bands:
        broad = [member.without_bands(lengths(centre.layout)[0]) for member in members]
        broadband = _fit(broad, centre.broadband, setup, hyper, start.broadband if start else None)
    return Model(
        **vars(setup),
        hyper=hyper,
        sources=[*means, *(start.shared_part().sources if start else ())],
        shared=_fit(members, centre, setup, hyper, start.shared if start else None),
        broadband=broadband,
        members=start.members if start else None,
    )


def _among(person: ClassMeans, classes: Array) -> Array:
    """The means that make their centre: those of these classes, if they have any."""
    wanted = np.isin(person.classes, classes)
    return wanted if wanted.any() else ~wanted


def _member(person: ClassMeans, classes: Array, centre: Centre, hyper: Hyperparameters) -> _Member:
    among = _among(person, classes)
    n_views = len(centre.root)
    bands = person.means[:, n_views:]

    def recentred() -> tuple[Centre, Blocks, Array]:
        own = Centre.of(person.means[among, :n_views], hyper.shrinkage)
        whiteners = band_whiteners(own, bands[among], person.counts[among].sum()) if bands.size else bands
        return own, own.log_blocks(person.means[:, :n_views], hyper.shrinkage), whiteners

    own, logs, whiteners = person.derived("recentred", (among.tolist(), n_views, hyper.shrinkage), recentred)
    if isinstance(centre, BandCentre):  # only this depends on the other members
        own = BandCentre.around(own, bands[among], centre.components, whiteners @ centre.components, hyper.shrinkage)
        logs += (own.band_logs(bands, hyper.shrinkage),)
    vectors = tangent_vectors(logs, hyper)
    vectors -= vectors[among].mean(axis=0)
    choice = classes[:, None] == person.classes
    contrasts = choice @ vectors / (len(classes) * hyper.noise)  # in the units of `SubjectData.contrasts`
    return _Member(contrasts, vectors[(person.classes == REST) & ~among], int((choice @ person.counts).sum()))


def _weights(members: Sequence[_Member]) -> Array:
    counts = np.array([member.n_labelled for member in members]) + 1e-12
    return counts / counts.sum()


def _scatter(members: Sequence[_Member], layout: Layout) -> Blocks:
    sums = [np.zeros((len(members[0].contrasts), views, size, size)) for views, size in layout]
    for weight, member in zip(_weights(members), members, strict=True):
        for total, block in zip(sums, class_scatter(member.contrasts, layout), strict=True):
            total += weight * block
    return tuple(sums)


def _fit(
    members: Sequence[_Member], centre: Centre, setup: Setup, hyper: Hyperparameters, start: Shared | None
) -> Shared:
    """With a `start`, every source counts the same. The centre is that of the new ones, who wear the user's cap."""
    scatter = tuple(
        block + 1e-6 * _isotropic(block) if setup.parameters["share_metric"] else _isotropic(block)
        for block in _scatter(members, centre.layout)
    )
    share = len(members) / (len(members) + (start.heads.shape[1] if start else 0))
    if start:
        scatter = tuple(share * new + (1 - share) * old for new, old in zip(scatter, start.scatter, strict=True))
    metric = square_root(scatter)
    root = square_root(metric)
    if cohort := [member.trials for member in members if member.trials]:
        votes = _votes_of_trials(cohort, root, hyper)
    else:
        votes = _votes_of_means(members, scatter, metric, hyper)
    heads = setup.parameters["share_head"] * votes.heads
    pauses = np.concatenate([member.pause for member in members])
    shared = Shared(
        centre=centre,
        contrasts=np.tensordot(_weights(members), [member.contrasts for member in members], 1),
        scatter=scatter,
        metric=metric,
        root=root,
        heads=heads,
        linear=heads.sum(axis=1) / votes.spread[:, None],
        expected=setup.parameters["share_head"] * (votes.expected - votes.expected.mean(axis=0)),
        pause=pauses.mean(axis=0, keepdims=True) if len(pauses) else pauses,
        inverse_temperature=votes.inverse_temperature,
        first_inverse_temperature=hyper.first_confidence * votes.inverse_temperature,
    )
    if not start:
        return shared
    earlier_heads = start.heads * spread_ratio(metric, start.metric)[:, None, None]
    averaged = ("contrasts", "linear", "expected", "inverse_temperature", "first_inverse_temperature")
    return replace(
        shared,
        heads=np.concatenate([share * shared.heads, (1 - share) * earlier_heads], axis=1),
        pause=start.pause if len(start.pause) else shared.pause,
        **{name: share * getattr(shared, name) + (1 - share) * getattr(start, name) for name in averaged},
    )


def _votes_of_means(members: Sequence[_Member], scatter: Blocks, metric: Blocks, hyper: Hyperparameters) -> _Votes:
    """A member scores a trial by its inner product with their contrast.

    All narrow bands get one metric here: a stranger's rhythms lie where the cohort's do, but at other frequencies.
    Class means do not tell how trials vary, so the spreads are the usual ones.
    """
    roots = []
    for block, share in zip(scatter, (1, hyper.band_vote / hyper.band_weight**2), strict=False):
        pooled = block.mean(axis=1, keepdims=True)
        pooled /= np.maximum(np.einsum("kvii->k", pooled), 1e-300)[:, None, None, None]
        roots.append(np.broadcast_to(psd_power(share * pooled, 0.25), block.shape))
    embedding = Embedding(tuple(roots), 1)
    n_classes = len(scatter[0])
    means = n_classes * hyper.noise * np.array([member.contrasts for member in members])
    # A member with strong contrasts counts for more than the others, but not in proportion.
    levelled = means / np.sqrt(np.maximum(np.linalg.norm(means, axis=(1, 2), keepdims=True), 1e-300))
    heads = embedding.pull_back(embedding.embed(levelled.swapaxes(0, 1)))
    expected = (means @ (heads.sum(axis=1) - heads.swapaxes(0, 1)).mT).mean(axis=0)  # of a member who is left out
    # Classes that differ much, as a movement and rest do, differ along a rhythm that also varies much by itself.
    usual = hyper.vote_noise * float(np.linalg.norm(heads.sum(axis=1)))
    scale = hyper.shared_score / max(usual, np.diag(expected).mean() / hyper.shared_score, 1e-300)
    spread = hyper.metric_noise * np.sqrt(view_weights(metric).sum(axis=1))
    return _Votes(
        scale * spread[:, None, None] * heads, spread, scale * expected, np.array(hyper.inverse_temperature * n_classes)
    )


def _votes_of_trials(cohort: Sequence[SubjectData], root: Blocks, hyper: Hyperparameters) -> _Votes:
    """Ridge regression plays down the directions in which a member's trials vary whatever their class."""
    n_classes = len(root[0])
    spreads = np.array([spread_under(root, data.vectors, hyper) for data in cohort])
    heads = np.stack([_ridge_head(*pair, root, hyper) for pair in zip(cohort, spreads, strict=True)], axis=1)
    # The sum of the heads but its own shows how the shared part does on a member that it has not met.
    has_others = sum(bool(data.labelled_batches) for data in cohort) > 1
    held_out = (heads.sum(axis=1) - has_others * heads.swapaxes(0, 1)) / spreads[..., None]
    scores = np.hstack([head @ data.vectors[data.labels >= 0].T for head, data in zip(held_out, cohort, strict=True)])
    labels = np.concatenate([data.labels[data.labels >= 0] for data in cohort])
    scale = _score_scale(scores, labels if has_others else None, hyper)
    members = np.eye(n_classes)[:, labels]
    expected = scale * members @ scores.T / np.maximum(members.sum(axis=1, keepdims=True), 1)
    inverse_temperature = most_probable_inverse_temperature(scale * scores, labels, n_classes, hyper)
    return _Votes(scale * heads, spreads.mean(axis=0), expected, inverse_temperature)


def _ridge_head(data: SubjectData, spread: Array, root: Blocks, hyper: Hyperparameters) -> Array:
    """Under the shared metric, within runs."""
    head = np.zeros((len(spread), data.vectors.shape[1]))
    embedding = Embedding(root, hyper.diagonal_weight)
    for rows in data.labelled_batches:
        points = embedding.embed(data.vectors[rows]) / spread[:, None, None]
        ridge = hyper.source_ridge + hyper.source_ridge_a_trial * len(rows)
        noise = noise_covariance(data.labels[rows], data.runs[rows], hyper) * (ridge / hyper.noise)
        dual = Precision(points @ points.mT, noise) @ targets_of(data.labels[rows], len(spread))
        head += embedding.pull_back(dual[:, None] @ points)[:, 0] / len(data.labelled_batches)
    return head


def _score_scale(scores: Array, labels: Array | None, hyper: Hyperparameters) -> float:
    """The slope of the targets on held-out scores (classes, trials), drawn towards that of a usual cohort."""
    if (length := np.sqrt(np.mean(scores**2) * len(scores))) < 1e-12:
        return 0
    count, explained = (0, 0) if labels is None else (len(labels), np.vdot(targets_of(labels, len(scores)), scores))
    usual = hyper.shared_score * hyper.shared_score_trials
    slope = (max(explained / length, 0) + usual) / (count + hyper.shared_score_trials) / length
    return min(slope, hyper.most_source_scale)


def _isotropic(scatter: Array) -> Array:
    size = scatter.shape[-1]
    return np.trace(scatter, axis1=-2, axis2=-1)[..., None, None] * np.eye(size) / size
