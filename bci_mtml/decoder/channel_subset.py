"""A model for some of its channels, without the recordings that it was fitted on.

Whitened signals on fewer channels are an orthonormal projection Qᵀ of the whitened signals on all. To first order
their logarithms are Qᵀ L Q, and scatters and linear heads project in the same way. For the bands, Q is a contraction:
what the fewer channels hold outside the old components is taken to carry no class.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bci_mtml.core.blocks import Blocks, joined, split
from bci_mtml.core.spd import map_eigenvalues
from bci_mtml.core.types import Array
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Broadband, Model, Shared, SubjectModel, logs_of, spread_ratio, tangent_vectors
from bci_mtml.decoder.subject_data import SubjectData
from bci_mtml.decoder.subject_fit import fit_subject
from bci_mtml.metric.solvers.scatter import square_root
from bci_mtml.preprocessing.band_centre import BandCentre
from bci_mtml.preprocessing.recentring import Centre


def with_channels(model: Model, picks: Sequence[int]) -> Model:
    """`picks` are positions among the model's channels."""
    mixing: Array = np.eye(model.acquisition.n_channels)[list(picks)]
    if model.acquisition.average_reference:
        mixing -= mixing.mean(axis=0)
    # Time-delay features hold every channel twice.
    mixing = np.kron(np.eye(model.shared.centre.root.shape[-1] // mixing.shape[1]), mixing)
    shared, population = _shared_part(model.shared, model.population_model, mixing)
    smaller = replace(
        model,
        acquisition=model.acquisition.pick(picks),
        shared=shared,
        population_model=population,
        broadband=model.broadband and Broadband(*_shared_part(*model.broadband, mixing)),
        members=model.members and model.members.pick(picks),
    )
    subjects = {}
    for name, subject in model.subjects.items():
        centre, projections = _projection(subject.centre, mixing, getattr(shared.centre, "basis", None))
        if not len(subject.support):
            subjects[name] = replace(population, centre=centre, inverse_temperature=shared.inverse_temperature)
            continue
        whitened = [
            projection.mT @ block @ projection + np.eye(projection.shape[-1]) - projection.mT @ projection
            for block, projection in zip(_whitened(subject, model.hyper), projections, strict=True)
        ]
        data = _data(subject, centre, whitened, model.hyper)
        subjects[name] = fit_subject(data, shared, smaller.heads_for(name), model.parameters["rank"])
    return replace(smaller, subjects=subjects)


def refitted_without(model: Model, subject: str, directions: Array) -> SubjectModel:
    """The subject refitted on their trials as they would be with bad channels, which lie along `directions`."""
    person = model.subjects[subject]
    centre = person.centre
    lost = [_projector(centre.whitener @ directions)]
    if isinstance(centre, BandCentre):
        # The components hold only a share of each channel, and lose that much.
        shares, axes = np.linalg.eigh(centre.basis.T @ lost[0][0] @ centre.basis)
        left, _, right = np.linalg.svd(centre.bands.whitener @ (axes * shares))
        axes = left @ right
        lost.append((axes * shares) @ axes.mT)
    whitened = []
    for block, projector in zip(_whitened(person, model.hyper), lost, strict=True):
        kept = np.eye(projector.shape[-1]) - projector
        block = kept @ block @ kept
        level = np.einsum("nvii->nv", block) / np.maximum(np.einsum("vij,vji->v", kept, kept), 1e-12)
        whitened.append(block + level[..., None, None] * (np.eye(kept.shape[-1]) - kept @ kept))
    data = _data(person, centre, whitened, model.hyper)
    return fit_subject(data, model.shared, model.heads_for(subject), model.parameters["rank"])


def _projector(columns: Array) -> Array:
    return columns @ np.linalg.pinv(columns, 1e-5)


def _projection(centre: Centre, mixing: Array, basis: Array | None = None) -> tuple[Centre, Blocks]:
    """The centre on the fewer channels, and Q for each block. `basis` has the new components, if they are chosen."""
    smaller = Centre.at(mixing @ centre.mean @ mixing.T)
    projection = centre.root @ mixing.T @ smaller.whitener
    if not isinstance(centre, BandCentre):
        return smaller, (projection,)
    seen = centre.basis.T @ projection[0]
    if basis is None:
        basis = np.eye(len(mixing)) if len(mixing) <= len(seen) else np.linalg.svd(seen, full_matrices=False)[2].T
    seen = seen @ basis
    outside = basis.T @ (np.eye(len(basis)) - smaller.null[0]) @ basis - seen.T @ seen
    bands = Centre.at(seen.T @ centre.bands.mean @ seen + centre.levels[:, None, None] * outside)
    return BandCentre.around(smaller, basis, bands), (projection, centre.bands.root @ seen @ bands.whitener)


def _congruent(blocks: Blocks, projections: Blocks) -> Blocks:
    return tuple(projection.mT @ block @ projection for block, projection in zip(blocks, projections, strict=True))


def _shared_part(shared: Shared, population: SubjectModel, mixing: Array) -> tuple[Shared, SubjectModel]:
    def projected(vectors: Array) -> Array:
        return joined(_congruent(split(vectors, shared.centre.layout), projections))

    centre, projections = _projection(shared.centre, mixing)
    scatter = _congruent(shared.scatter, projections)
    metric = square_root(scatter)
    smaller = replace(
        shared,
        centre=centre,
        contrasts=projected(shared.contrasts),
        scatter=scatter,
        metric=metric,
        root=square_root(metric),
        heads=projected(shared.heads) * spread_ratio(metric, shared.metric)[:, None, None],
    )
    return smaller, SubjectModel.unknown(smaller, projected(population.linear), population.inverse_temperature)


def _whitened(subject: SubjectModel, hyper: Hyperparameters) -> list[Array]:
    """A subject's trials are projected exactly, through their whitened covariances."""
    logs = logs_of(subject.support + subject.offset, subject.centre.layout, hyper)
    return [map_eigenvalues(block, np.exp) for block in logs]


def _data(subject: SubjectModel, centre: Centre, whitened: Sequence[Array], hyper: Hyperparameters) -> SubjectData:
    vectors = tangent_vectors(tuple(map_eigenvalues(block, np.log) for block in whitened), hyper)
    offset = vectors.mean(axis=0)
    return replace(SubjectData.of_model(subject, hyper), centre=centre, offset=offset, vectors=vectors - offset)
