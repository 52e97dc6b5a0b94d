"""Fitting one subject on top of the shared part. Cohort members and new subjects take the same path."""

from dataclasses import replace

import numpy as np

from bci_mtml.core.spd import psd_power
from bci_mtml.core.types import Array
from bci_mtml.decoder.head import fit_head, held_out_inverse_temperature, intercept_of
from bci_mtml.decoder.model import Shared, SubjectModel, gram_matrix, spread_of
from bci_mtml.decoder.self_training import self_trained
from bci_mtml.decoder.subject_data import SubjectData
from bci_mtml.metric.scatter import Embedding, task_factor


def fit_subject(data: SubjectData, shared: Shared, heads: Array, rank: int) -> SubjectModel:
    """`heads` are those of the sources that the subject may borrow from."""
    hyper, blocks = data.hyper, data.blocks
    factor = task_factor(shared.scatter, shared.metric, data.scatter, hyper.own_subject, rank)
    root = psd_power(shared.metric + factor @ factor.mT, 0.5)
    root = root / np.sqrt(data.spread(root))[:, None, None, None]
    heads = heads / data.spread(shared.root)[:, None, None]
    norms, dual, scores, memberships = np.empty((4, data.n_classes, len(data.labels)))
    weights = np.zeros(heads.shape[1])
    # Averaging the blocks' heads takes out noise, so each is regularised less.
    lighter = replace(hyper, noise=hyper.noise / np.sqrt(len(blocks)))
    for rows in blocks:
        points = Embedding(root, hyper.diagonal_weight).embed(data.vectors[rows])
        gram, votes = gram_matrix(points, hyper), data.vectors[rows] @ heads.mT
        problem = gram, votes, data.labels[rows], data.runs[rows], lighter
        head = self_trained(fit_head(*problem), *problem)
        norms[:, rows], scores[:, rows] = np.vecdot(points, points), head.scores(gram, votes)
        dual[:, rows], memberships[:, rows] = head.dual / len(blocks), head.memberships
        weights += head.weights / len(blocks)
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
    rows = data.labelled_blocks[0]
    gram, borrowed = (
        gram_matrix(data.vectors[rows] / spread_of(data.vectors), data.hyper),
        linear @ data.vectors[rows].T,
    )
    return held_out_inverse_temperature(gram, borrowed, data.labels[rows], data.runs[rows], data.hyper)
