"""A model under other names for its classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bci_mtml.core.groups import positions_in
from bci_mtml.core.types import Array
from bci_mtml.decoder.model import Model, SubjectModel


def with_classes(model: Model, names: Sequence[str], spellings: Array) -> Model:
    """`names` are all the model's classes in a new order, and `spellings` what each is to be called."""
    order = positions_in(np.array(names), model.classes, "class", "")
    shared = model.shared
    shared = replace(
        shared,
        contrasts=shared.contrasts[order],
        scatter=shared.scatter[order],
        metric=shared.metric[order],
        root=shared.root[order],
        heads=shared.heads[order],
        expected=shared.expected[np.ix_(order, order)],
    )
    return replace(
        model,
        classes=spellings,
        shared=shared,
        subjects={name: _reordered(subject, order) for name, subject in model.subjects.items()},
        population_model=_reordered(model.population_model, order),
    )


def _reordered(subject: SubjectModel, order: Array) -> SubjectModel:
    return replace(
        subject,
        contrasts=subject.contrasts[order],
        factor=subject.factor[order],
        root=subject.root[order],
        labels=np.where(subject.labels < 0, -1, np.argsort(order)[subject.labels]),
        support_norms=subject.support_norms[order],
        dual=subject.dual[order],
        linear=subject.linear[order],
        intercept=subject.intercept[order],
    )
