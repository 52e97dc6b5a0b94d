"""A model for some of its channels, without the recordings that it was fitted on.

Whitened signals on fewer channels are an orthonormal projection Qᵀ of the whitened signals on all. To first order
their logarithms are Qᵀ L Q, and scatters and linear heads project in the same way. For the bands, Q is a contraction:
what the fewer channels hold outside the old components is taken to carry no class.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace

import numpy as np

from bci_mtml.decoder.fitting import SubjectData, fit_subject
from bci_mtml.decoder.model import (
    Hyperparameters,
    Model,
    Shared,
    SubjectModel,
    logs_of,
    spread_ratio,
    square_root,
    tangent_vectors,
)
from bci_mtml.decoder.recentring import Centre, with_bands
from bci_mtml.utils.background import in_background
from bci_mtml.utils.spd import Blocks, joined, map_eigenvalues, split
from bci_mtml.utils.types import Array

Lost = tuple[int, ...]  # positions among the channels
_KEPT = 4
_TRIALS_A_WINDOW = 12  # what a refit is expected to get through while one window of a stream passes
_SECONDS_A_WINDOW = 0.04  # the least that it is given for those, where windows come faster than in real time


def with_channels(model: Model, picks: Sequence[int]) -> Model:
    """`picks` are positions among the model's channels."""
    mixing: Array = np.eye(model.acquisition.n_channels)[list(picks)]
    if model.acquisition.average_reference:
        mixing -= mixing.mean(axis=0)
    # Time-delay features hold every channel twice.
    mixing = np.kron(np.eye(model.shared.centre.root.shape[-1] // mixing.shape[1]), mixing)
    smaller = replace(
        model,
        acquisition=model.acquisition.pick(picks),
        shared=_shared_part(model.shared, mixing),
        broadband=model.broadband and _shared_part(model.broadband, mixing),
        members=model.members and model.members.pick(picks),
    )
    subjects = {}
    for name, subject in model.subjects.items():
        centre = smaller.shared.centre.like(_means(subject.centre, mixing), 0, np.inf)
        if not len(subject.support):
            inverse_temperature = smaller.shared.inverse_temperature
            subjects[name] = replace(smaller.stranger, centre=centre, inverse_temperature=inverse_temperature)
            continue
        projections = _projections(subject.centre, centre, mixing)
        whitened = [
            projection.mT @ block @ projection + np.eye(projection.shape[-1]) - projection.mT @ projection
            for block, projection in zip(_whitened(subject, model.hyper), projections, strict=True)
        ]
        subjects[name] = fit_subject(_data(subject, centre, whitened, model.hyper), smaller, name)
    return replace(smaller, subjects=subjects)


def refitted_without(model: Model, subject: str, directions: Array) -> SubjectModel:
    """The subject refitted on their trials as they would be with bad channels, which lie along `directions`."""
    person = model.subjects[subject]
    views = person.centre.all_views
    columns = views.whitener @ directions
    # A band's components hold only a share of each channel, and lose that much.
    lost = _by_block(views.root @ columns @ np.linalg.pinv(columns, 1e-5) @ views.root, person.centre)
    whitened = []
    for block, filters, part in zip(_whitened(person, model.hyper), person.centre.filters, lost, strict=True):
        kept = np.eye(block.shape[-1]) - filters @ part @ filters.mT
        block = kept @ block @ kept
        level = np.einsum("nvii->nv", block) / np.maximum(np.einsum("vij,vji->v", kept, kept), 1e-12)
        whitened.append(block + level[..., None, None] * (np.eye(kept.shape[-1]) - kept @ kept))
    return fit_subject(_data(person, person.centre, whitened, model.hyper), model, subject)


def _by_block(views: Array, centre: Centre) -> list[Array]:
    return np.split(views, np.cumsum([count for count, _ in centre.layout])[:-1])


def _means(centre: Centre, mixing: Array) -> Array:
    """As one trial on the fewer channels."""
    return (mixing @ centre.all_views.mean @ mixing.T)[None]


def _projections(centre: Centre, smaller: Centre, mixing: Array) -> Blocks:
    """Q for each block: the covariance between the whitened components before and after."""
    parts = zip(centre.filters, _by_block(centre.all_views.mean, centre), smaller.filters, strict=True)
    return tuple(before @ mean @ mixing.T @ after.mT for before, mean, after in parts)


def _shared_part(shared: Shared, mixing: Array) -> Shared:
    def congruent(blocks: Blocks) -> Blocks:
        return tuple(part.mT @ block @ part for block, part in zip(blocks, projections, strict=True))

    def projected(vectors: Array) -> Array:
        return joined(congruent(split(vectors, shared.centre.layout)))

    broad, *bands = _by_block(_means(shared.centre, mixing)[0], shared.centre)
    centre = Centre.at(broad)
    for means in bands:
        seen = shared.components.T @ shared.centre.root[0] @ mixing.T @ centre.whitener[0]
        components = np.eye(len(mixing)) if len(mixing) <= len(seen) else np.linalg.svd(seen, full_matrices=False)[2].T
        centre = with_bands(centre, means[None], components, 0, np.inf)
    projections = _projections(shared.centre, centre, mixing)
    scatter = congruent(shared.scatter)
    metric = square_root(scatter)
    return replace(
        shared,
        centre=centre,
        scatter=scatter,
        metric=metric,
        root=square_root(metric),
        heads=projected(shared.heads) * spread_ratio(metric, shared.metric)[:, None, None],
        **{name: projected(getattr(shared, name)) for name in ("contrasts", "linear", "pause")},
    )


def _whitened(subject: SubjectModel, hyper: Hyperparameters) -> list[Array]:
    """A subject's trials are projected exactly, through their whitened covariances."""
    logs = logs_of(subject.support + subject.offset, subject.centre.layout, hyper)
    return [map_eigenvalues(block, np.exp) for block in logs]


def _data(subject: SubjectModel, centre: Centre, whitened: Sequence[Array], hyper: Hyperparameters) -> SubjectData:
    vectors = tangent_vectors(tuple(map_eigenvalues(block, np.log) for block in whitened), hyper)
    offset = vectors.mean(axis=0)
    return replace(SubjectData.of_model(subject), centre=centre, offset=offset, vectors=vectors - offset)


@dataclass(kw_only=True)
class _Pending:
    lost: Lost
    head: Future[SubjectModel]
    started: float
    n_windows: int = 0


class Refits:
    """Keeps the latest few. One takes about a millisecond for each of the person's trials."""

    def __init__(self, model: Model, subject: str | None) -> None:
        self._model = model
        self._subject = subject
        self._head = model.person(subject)
        self._done: dict[Lost, SubjectModel] = {}
        self._pending: _Pending | None = None

    def now(self, lost: Lost) -> SubjectModel:
        if self._needs_refit(lost):
            self._keep(lost, self._refit(lost))
        return self._done.get(lost, self._head)

    def when_ready(self, lost: Lost) -> SubjectModel:
        """For each window of a stream. The head stays as it is while the refit runs in the background.

        The refit takes over after a number of windows that depends only on the number of trials, so that the same
        signal gives the same answers on any machine and at any pace.
        """
        if pending := self._pending:
            pending.n_windows += 1
            wait([pending.head], max(0, pending.started + pending.n_windows * _SECONDS_A_WINDOW - time.monotonic()))
            if pending.n_windows * _TRIALS_A_WINDOW >= len(self._head.labels):
                self._pending = None
                self._keep(pending.lost, pending.head.result())
        elif self._needs_refit(lost):
            self._pending = _Pending(lost=lost, head=in_background(lambda: self._refit(lost)), started=time.monotonic())
        return self._done.get(lost, self._head)

    def _needs_refit(self, lost: Lost) -> bool:
        """A head with the person's trials leans on every channel. The cohort's vote does not."""
        return bool(lost) and len(self._head.support) > 0 and lost not in self._done

    def _refit(self, lost: Lost) -> SubjectModel:
        directions = self._model.channel_map.directions(lost, self._head.centre.root.shape[-1])
        return refitted_without(self._model, str(self._subject), directions)

    def _keep(self, lost: Lost, head: SubjectModel) -> None:
        self._done = dict(list(self._done.items())[1 - _KEPT :]) | {lost: head}
