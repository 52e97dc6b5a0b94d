"""A model for some of its channels, without the recordings that it was fitted on.

Whitened signals on fewer channels are an orthonormal projection Qᵀ of the whitened signals on all. To first order
their logarithms are Qᵀ L Q, and scatters and linear heads project in the same way.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bci_mtml.core.spd import map_eigenvalues, psd_power, to_matrices, to_vectors
from bci_mtml.core.types import Array
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Model, Shared, SubjectModel, logs_of, spread_ratio, tangent_vectors
from bci_mtml.decoder.subject_data import SubjectData
from bci_mtml.decoder.subject_fit import fit_subject
from bci_mtml.metric.scatter import shared_metric
from bci_mtml.preprocessing.recentring import Centre


def with_channels(model: Model, picks: Sequence[int]) -> Model:
    """`picks` are positions among the model's channels."""
    acquisition = model.acquisition.pick(picks)
    mixing: Array = np.eye(model.acquisition.n_channels)[list(picks)]
    if model.acquisition.average_reference:
        mixing -= mixing.mean(axis=0)
    # Time-delay features hold every channel twice.
    mixing = np.kron(np.eye(model.shared.root.shape[-1] // mixing.shape[1]), mixing)
    shared, projection = _shared(model.shared, mixing)
    population = replace(
        model.population_model,
        centre=shared.centre,
        offset=np.zeros(shared.heads.shape[-1]),
        contrasts=np.zeros_like(shared.contrasts),
        factor=np.zeros((*shared.root.shape[:-1], 0)),
        root=shared.root,
        support=np.zeros((0, shared.heads.shape[-1])),
        linear=_projected(model.population_model.linear, projection),
    )
    members = model.members and model.members.pick(picks)
    smaller = replace(model, acquisition=acquisition, shared=shared, population_model=population, members=members)
    subjects = {
        name: fit_subject(
            _projected_data(own, mixing, model.hyper), shared, smaller.heads_for(name), model.parameters["rank"]
        )
        if len(own.support)
        else replace(
            population, centre=_projection(own.centre, mixing)[0], inverse_temperature=shared.inverse_temperature
        )
        for name, own in model.subjects.items()
    }
    return replace(smaller, subjects=subjects)


def deprived(model: Model, subject: str, directions: Array) -> SubjectModel:
    """The subject refitted on their trials as they would be with bad channels, which lie along `directions`."""
    own = model.subjects[subject]
    lost = own.centre.whitener @ directions
    lost = lost @ np.linalg.pinv(lost, 1e-5)
    kept = np.eye(lost.shape[-1]) - lost
    whitened = kept @ _whitened(own, model.hyper) @ kept
    level = np.einsum("nvii->nv", whitened) / np.einsum("vii->v", kept)
    data = _data(own, own.centre, whitened + level[..., None, None] * lost, model.hyper)
    return fit_subject(data, model.shared, model.heads_for(subject), model.parameters["rank"])


def _projection(centre: Centre, mixing: Array) -> tuple[Centre, Array]:
    smaller = Centre.at(mixing @ centre.mean @ mixing.T)
    return smaller, centre.root @ mixing.T @ smaller.whitener


def _projected(vectors: Array, projection: Array) -> Array:
    matrices = to_matrices(vectors.reshape(*vectors.shape[:-1], len(projection), -1))
    return to_vectors(projection.mT @ matrices @ projection).reshape(*vectors.shape[:-1], -1)


def _shared(shared: Shared, mixing: Array) -> tuple[Shared, Array]:
    centre, projection = _projection(shared.centre, mixing)
    scatter = projection.mT @ shared.scatter @ projection
    metric = shared_metric(scatter)
    gains = spread_ratio(metric, shared.metric)
    smaller = replace(
        shared,
        centre=centre,
        contrasts=_projected(shared.contrasts, projection),
        scatter=scatter,
        metric=metric,
        root=psd_power(metric, 0.5),
        heads=_projected(shared.heads, projection) * gains[:, None, None],
    )
    return smaller, projection


def _projected_data(own: SubjectModel, mixing: Array, hyper: Hyperparameters) -> SubjectData:
    """A subject's own trials are projected exactly, through their whitened covariances."""
    centre, projection = _projection(own.centre, mixing)
    return _data(own, centre, projection.mT @ _whitened(own, hyper) @ projection + centre.null, hyper)


def _whitened(own: SubjectModel, hyper: Hyperparameters) -> Array:
    return map_eigenvalues(logs_of(own.support + own.offset, len(own.centre.root), hyper), np.exp)


def _data(own: SubjectModel, centre: Centre, whitened: Array, hyper: Hyperparameters) -> SubjectData:
    vectors = tangent_vectors(map_eigenvalues(whitened, np.log), hyper)
    return SubjectData(
        centre=centre,
        offset=vectors.mean(axis=0),
        vectors=vectors - vectors.mean(axis=0),
        labels=own.labels,
        runs=own.runs,
        newest=np.ones(len(vectors), bool),
        n_classes=len(own.linear),
        hyper=hyper,
    )
