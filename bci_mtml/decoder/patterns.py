"""What a decoder learned, in a form to look at."""

from dataclasses import dataclass

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.decoder.model import Model
from bci_mtml.metric.scatter import Embedding
from bci_mtml.preprocessing.recentring import Centre


@dataclass(frozen=True)
class Patterns:
    """For each class, the scalp pattern of the direction that its metric weighs most, peaking at 1.

    `likeness` is the cosine between two subjects' class contrasts under the shared metric, from −1 to 1.
    """

    ch_names: tuple[str, ...] | None
    classes: list[str]
    subjects: list[str]
    shared: Array  # (classes, channels), from H_0
    personal: Array  # (subjects, classes, channels), from H_t; zero without labelled trials
    likeness: Array  # (subjects, subjects)


def patterns_of(model: Model) -> Patterns:
    people = list(model.subjects.values())
    personal = [_leading(own.factor @ own.factor.mT, own.centre, model.acquisition.n_channels) for own in people]
    embedding = Embedding(model.shared.root, model.hyper.diagonal_weight)
    contrasts = np.stack([embedding.embed(own.contrasts[:, None]).ravel() for own in people])
    contrasts /= np.maximum(np.linalg.norm(contrasts, axis=1, keepdims=True), 1e-300)
    shared = _leading(model.shared.metric, model.shared.centre, model.acquisition.n_channels)
    names = list(map(str, model.classes))
    return Patterns(
        model.acquisition.ch_names, names, list(model.subjects), shared, np.stack(personal), contrasts @ contrasts.T
    )


def _leading(metric: Array, centre: Centre, n_channels: int) -> Array:
    values, vectors = np.linalg.eigh(metric)
    classes, views = np.arange(len(metric)), values[..., -1].argmax(axis=1)
    # The metric acts on whitened signals, and the centre's root takes a direction back to the scalp.
    patterns = (centre.root @ vectors[..., -1:])[classes, views, :n_channels, 0]
    peaks = patterns[classes, np.abs(patterns).argmax(axis=1)]
    learned = (values[classes, views, -1] > 0) & (peaks != 0)
    return patterns * (learned / np.where(learned, peaks, 1))[:, None]
