"""From people's covariances to a model of their cohort. It knows no data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bci_mtml.core.limits import check_memory
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.decoder.hyperparameters import Hyperparameters
from bci_mtml.decoder.model import Broadband, Model, Shared, SubjectModel, tangent_vectors
from bci_mtml.decoder.recorded import BandsThrough, Recorded
from bci_mtml.decoder.shared_fit import cohort_scatter, fit_population, fit_shared
from bci_mtml.decoder.subject_data import BATCH_TRIALS, SubjectData
from bci_mtml.preprocessing.band_centre import BandCentre, basis_of
from bci_mtml.preprocessing.channel_map import ChannelMap
from bci_mtml.preprocessing.feature_spec import FeatureSpec
from bci_mtml.preprocessing.findings import warn_of
from bci_mtml.preprocessing.screening import SCREENED, screened

COHORT_SETTINGS = ("features", "bands", "shrinkage", "share_metric", "share_head")  # the others shape a person's part
_POPULATION_TRIALS = 24  # a subject, to set the confidence for an unknown person


class Person(NamedTuple):
    name: str
    recorded: Recorded
    source: str | None = None  # for warnings of a bad signal; None where that is not the user's to mend


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a fit is told, apart from the trials."""

    parameters: dict[str, Any]  # the estimator's
    features: FeatureSpec
    classes: Array
    acquisition: Acquisition


class _Sample(NamedTuple):
    """Some of a person's labelled trials."""

    rows: Array
    covariances: Array
    bands_through: BandsThrough | None  # of all their trials


def channel_map_of(acquisition: Acquisition, features: FeatureSpec) -> ChannelMap:
    channel_map = ChannelMap.of(acquisition.ch_names, acquisition.n_channels, acquisition.average_reference)
    return replace(channel_map, n_broad_views=features.n_broad_views)


def fit_cohort(
    people: Iterable[Person], setup: Setup, start: Model | None = None
) -> tuple[Model, dict[str, SubjectData]]:
    """The shared part, and each person's recentred trials. The people join the sources of `start`."""
    hyper = start.hyper if start else Hyperparameters(shrinkage=setup.parameters["shrinkage"])
    hyper = replace(hyper, alpha=setup.parameters["alpha"])
    data = dict[str, SubjectData]()
    samples = list[_Sample]()
    for name, recorded, source in people:
        screening = screened(recorded.covariances, channel_map_of(setup.acquisition, setup.features))
        if source:
            warn_of(screening.findings, source, SCREENED)
        recorded = recorded.after(screening)
        data[name] = SubjectData.of(recorded, len(setup.classes), hyper)
        known = np.flatnonzero(recorded.labels >= 0)
        rows = known[np.linspace(0, len(known) - 1, min(len(known), _POPULATION_TRIALS)).astype(int)]
        samples.append(_Sample(rows, recorded.covariances[rows], recorded.bands_through))
        del screening, recorded
    broad_start = start and (start.broadband or start).shared
    shared, population = _fit(list(data.values()), samples, setup.parameters, broad_start or None)
    broadband = None
    if setup.features.bands:
        broadband = Broadband(shared, population)
        if start and isinstance(start.shared.centre, BandCentre):
            basis = start.shared.centre.basis
        else:
            basis = basis_of(cohort_scatter(list(data.values()))[0], setup.features.band_components)
        for name, sample in zip(data, samples, strict=True):
            assert sample.bands_through
            data[name] = data[name].with_bands(sample.bands_through, basis)
        shared, population = _fit(list(data.values()), samples, setup.parameters, start.shared if start else None)
    model = Model(
        parameters=setup.parameters,
        features=setup.features,
        hyper=hyper,
        classes=setup.classes,
        acquisition=setup.acquisition,
        sources=[*data, *(start.shared_part().sources if start else ())],
        shared=shared,
        subjects={},
        population_model=population,
        broadband=broadband,
        default_subject=None,
        members=start.members if start else None,
    )
    return model, data


def _fit(
    cohort: Sequence[SubjectData], samples: Sequence[_Sample], parameters: dict[str, Any], start: Shared | None
) -> tuple[Shared, SubjectModel]:
    shared = fit_shared(cohort, parameters["share_metric"], parameters["share_head"], start)
    centre = shared.centre
    hyper = cohort[0].hyper

    def vectors(sample: _Sample) -> Array:
        if not len(sample.rows):
            return np.zeros((0, shared.heads.shape[-1]))
        logs = [centre.logs(sample.covariances, hyper.shrinkage)]
        if isinstance(centre, BandCentre) and sample.bands_through:
            logs.append(centre.bands.logs(sample.bands_through(centre.filters)[sample.rows], hyper.shrinkage))
        return tangent_vectors(tuple(logs), hyper)

    labelled = [(vectors(sample), data.labels[sample.rows]) for sample, data in zip(samples, cohort, strict=True)]
    return shared, fit_population(shared, cohort, labelled)


def check_size(trial_counts: Sequence[int], n_classes: int, n_views: int, size: int) -> None:
    """By the broad band: the narrow ones are taken in a few components, and add little."""
    matrix = n_views * size**2
    trials = sum(trial_counts)
    most = max(trial_counts)
    batch = min(most, BATCH_TRIALS)
    kept = trials / 2 + (4 * n_classes + 3) * len(trial_counts)  # vectors, and each subject's metric and heads
    kept += 2 * sum(min(count, _POPULATION_TRIALS) for count in trial_counts)  # its sample, and their vectors
    working = max(6 * most, most + 4 * n_classes * batch)  # recentring a subject; embedding a batch
    numbers = (kept + working) * matrix + 5 * n_classes * batch**2
    remedy = "Use fewer channels, subjects or sessions (`channels=`, `subjects=`, `sessions=`)."
    check_memory(8 * numbers, f"Fitting {trials} trials of {size} channels", remedy)
