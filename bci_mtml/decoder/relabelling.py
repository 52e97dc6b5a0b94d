"""A model under other names for its classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bci_mtml.core.groups import positions_in
from bci_mtml.core.types import Array
from bci_mtml.decoder.model import Broadband, Model, Shared, SubjectModel


def with_classes(model: Model, names: Sequence[str], spellings: Array) -> Model:
    """`names` are all the model's classes in a new order, and `spellings` what each is to be called."""
    order = positions_in(np.array(names), model.classes, "class", "")
    broadband = model.broadband
    return replace(
        model,
        classes=spellings,
        shared=_shared(model.shared, order),
        subjects={name: _reordered(subject, order) for name, subject in model.subjects.items()},
        population_model=_reordered(model.population_model, order),
        broadband=broadband and Broadband(_shared(broadband.shared, order), _reordered(broadband[1], order)),
    )


def _shared(shared: Shared, order: Array) -> Shared:
    return replace(
        shared,
        contrasts=shared.contrasts[order],
        scatter=tuple(block[order] for block in shared.scatter),
        metric=tuple(block[order] for block in shared.metric),
        root=tuple(block[order] for block in shared.root),
        heads=shared.heads[order],
        expected=shared.expected[np.ix_(order, order)],
    )


def _reordered(subject: SubjectModel, order: Array) -> SubjectModel:
    return replace(
        subject,
        contrasts=subject.contrasts[order],
        factor=tuple(block[order] for block in subject.factor),
        root=tuple(block[order] for block in subject.root),
        labels=np.where(subject.labels < 0, -1, np.argsort(order)[subject.labels]),
        support_norms=subject.support_norms[order],
        dual=subject.dual[order],
        linear=subject.linear[order],
        intercept=subject.intercept[order],
    )
