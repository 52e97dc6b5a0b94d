"""Fitting one subject on top of the shared part. Cohort members and new subjects take the same path."""

from dataclasses import replace

import numpy as np

from bci_mtml.core.types import Array
from bci_mtml.decoder.head import fit_head, held_out_inverse_temperature, intercept_of
from bci_mtml.decoder.model import Shared, SubjectModel, gram_matrix, scaled, spread_of
from bci_mtml.decoder.self_training import self_trained
from bci_mtml.decoder.subject_data import SubjectData
from bci_mtml.metric.solvers.scatter import Embedding, square_root, task_factor


def fit_subject(data: SubjectData, shared: Shared, heads: Array, rank: int) -> SubjectModel:
    """`heads` are those of the sources that the subject may borrow from."""
    hyper = data.hyper
    batches = data.batches
    factor = task_factor(shared.scatter, shared.metric, data.scatter, hyper.subject_scatter_weight, rank)
    root = square_root(tuple(common + part @ part.mT for common, part in zip(shared.metric, factor, strict=True)))
    root = scaled(root, data.spread(root))
    heads = heads / data.spread(shared.root)[:, None, None]
    norms, dual, scores, memberships = np.empty((4, data.n_classes, len(data.labels)))
    weights = np.zeros(heads.shape[1])
    # Averaging the batches' heads takes out noise, so each is regularised less.
    lighter = replace(hyper, noise=hyper.alpha * hyper.noise / np.sqrt(len(batches)))
    for rows in batches:
        points = Embedding(root, hyper.diagonal_weight).embed(data.vectors[rows])
        gram = gram_matrix(points, hyper)
        votes = data.vectors[rows] @ heads.mT
        problem = gram, votes, data.labels[rows], data.runs[rows], lighter
        head = self_trained(fit_head(*problem), *problem)
        norms[:, rows] = np.vecdot(points, points)
        scores[:, rows] = head.scores(gram, votes)
        dual[:, rows] = head.dual / len(batches)
        memberships[:, rows] = head.memberships
        weights += head.weights / len(batches)
    linear = weights @ heads
    return SubjectModel(
        centre=data.centre,
        offset=data.offset,
        contrasts=data.contrasts,
        factor=factor,
        root=root,
        support=data.vectors,
        labels=data.labels,
        runs=data.runs,
        support_norms=norms,
        dual=dual,
        linear=linear,
        intercept=intercept_of(scores, memberships * data.newest, shared.expected),
        inverse_temperature=_inverse_temperature(data, linear) if data.n_labelled else shared.inverse_temperature,
    )


def _inverse_temperature(data: SubjectData, linear: Array) -> Array:
    """Under the plain metric: the learned one has seen the labels."""
    rows = data.labelled_batches[0]
    gram = gram_matrix(data.vectors[rows] / spread_of(data.vectors), data.hyper)
    borrowed = linear @ data.vectors[rows].T
    return held_out_inverse_temperature(gram, borrowed, data.labels[rows], data.runs[rows], data.hyper)
