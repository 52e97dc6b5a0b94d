"""What a decoder learned, in a form to look at."""

from dataclasses import dataclass, field

import numpy as np

from bci_mtml.decoder.model import Embedding, Model, logs_of, view_weights
from bci_mtml.decoder.recentring import Centre
from bci_mtml.utils.spd import Blocks, map_eigenvalues
from bci_mtml.utils.types import Array


@dataclass(frozen=True, kw_only=True)
class Patterns:
    """What a decoder has learned about each class, as scalp patterns and as weights of the bands.

    A pattern is each channel's power in dB against the mean of the classes. It is negative for desynchronisation.

    Attributes
    ----------
    ch_names, classes, subjects : sequence of str
        The names along the arrays' axes. `ch_names` is None if the model does not know them.
    shared : ndarray of shape (n_classes, n_channels)
        The cohort's patterns.
    personal : ndarray of shape (n_subjects, n_classes, n_channels)
        Each subject's patterns. They are zero for a subject without labelled trials.
    likeness : ndarray of shape (n_subjects, n_subjects)
        The cosine between two subjects' class contrasts under the shared metric, from −1 to 1.
    bands : tuple of (low, high)
        The narrow bands in Hz, if the model has them.
    shared_bands : ndarray of shape (n_bands,)
        Each band's share of the weight that the shared metric puts on them all.
    personal_bands : ndarray of shape (n_subjects, n_bands)
        The same under each subject's metric.
    """

    ch_names: tuple[str, ...] | None
    classes: list[str]
    subjects: list[str]
    shared: Array
    personal: Array
    likeness: Array
    bands: tuple[tuple[float, float], ...] = ()
    shared_bands: Array = field(default_factory=lambda: np.zeros(0))
    personal_bands: Array = field(default_factory=lambda: np.zeros((0, 0)))


def patterns_of(model: Model) -> Patterns:
    shared = _power_changes(model, model.shared.contrasts, model.shared.centre)
    subjects = model.subjects.values()
    personal = [_power_changes(model, subject.contrasts, subject.centre) for subject in subjects]
    embedding = Embedding(model.shared.root, model.hyper.diagonal_weight)
    contrasts = np.reshape(
        [embedding.embed(subject.contrasts[:, None]) for subject in subjects], (-1, model.shared.contrasts.size)
    )
    contrasts /= np.maximum(np.linalg.norm(contrasts, axis=1, keepdims=True), 1e-300)
    return Patterns(
        ch_names=model.acquisition.ch_names,
        classes=list(map(str, model.classes)),
        subjects=list(model.subjects),
        shared=shared,
        personal=np.reshape(personal, (-1, *shared.shape)),
        likeness=contrasts @ contrasts.T,
        bands=model.features.bands,
        shared_bands=_band_shares(model.shared.root),
        personal_bands=np.reshape(
            [_band_shares(subject.root) for subject in subjects], (len(subjects), len(model.features.bands))
        ),
    )


def _band_shares(root: Blocks) -> Array:
    if len(root) < 2:
        return np.zeros(0)
    weights = view_weights((root[1] @ root[1],)).sum(axis=0)
    return weights / weights.sum()


def _power_changes(model: Model, contrasts: Array, centre: Centre) -> Array:
    # A contrast is its class's mean vector, times the class's share of the trials, over the noise.
    logs = logs_of(contrasts * len(contrasts) * model.hyper.noise, centre.layout, model.hyper)[0]
    powers = np.einsum("kvii->ki", centre.root @ map_eigenvalues(logs, np.exp) @ centre.root)
    decibels = 10 * np.log10(np.maximum(powers[:, : model.acquisition.n_channels], 1e-12 * powers.max()))
    return (decibels - decibels.mean(axis=0)).round(9)
