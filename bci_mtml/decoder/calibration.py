"""From a user's trials to a model: fitting people together, and adding a person or a session to a fitted model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bci_mtml.core.blocks import Blocks
from bci_mtml.core.errors import InputError
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.broadband import matched
from bci_mtml.decoder.cohort_fit import Person, Setup, channel_map_of, check_size, fit_cohort
from bci_mtml.decoder.model import Model, tangent_vectors
from bci_mtml.decoder.recorded import Recorded
from bci_mtml.decoder.subject_data import SubjectData, cut_back
from bci_mtml.decoder.subject_fit import fit_subject
from bci_mtml.preprocessing.band_centre import BandCentre
from bci_mtml.preprocessing.findings import warn_of
from bci_mtml.preprocessing.screening import SCREENED, screened


def fit_people(people: dict[str, Trials], setup: Setup, start: Model | None = None) -> Model:
    """The shared part and each person's. They join the sources of `start`."""

    def each() -> Iterator[Person]:
        for index, (name, trials) in enumerate(people.items()):
            recorded = Recorded.of(trials, setup.features, setup.classes)
            if not index:
                check_size(list(map(len, people.values())), len(setup.classes), *recorded.covariances.shape[1:3])
            yield Person(name, recorded, f"{trials.source}, subject {name}" if len(people) > 1 else trials.source)

    model, data = fit_cohort(each(), setup, start)
    rank = setup.parameters["rank"]
    subjects = {name: fit_subject(data[name], model.shared, model.heads_for(name), rank) for name in data}
    return replace(model, subjects=subjects, default_subject=next(iter(people)) if len(people) == 1 else None)


def calibrated_on(model: Model, subject: str, trials: Trials, extend: bool) -> Model:
    """`calibrated`, on what is sound in the trials. Covariances leave a model without its bands."""
    model, trials = matched(model, trials)
    earlier = model.subjects.get(subject) if extend else None
    centre = (earlier or model.shared).centre.broadband
    recorded = Recorded.of(trials, model.features, model.classes)
    screening = screened(recorded.covariances, channel_map_of(model.acquisition, model.features), centre, bool(earlier))
    warn_of(screening.findings, trials.source, SCREENED)
    return calibrated(model, subject, recorded.after(screening), extend)


def calibrated(model: Model, subject: str, recorded: Recorded, extend: bool) -> Model:
    """The model with one session of `subject`, who is then assumed. With `extend`, their earlier ones stay."""
    if (count := len(recorded.labels)) < 2:
        raise InputError(f"Calibration has too few trials ({count}; recentring needs 2).")
    earlier = model.subjects.get(subject) if extend else None
    check_size([count + (len(earlier.labels) if earlier else 0)], len(model.classes), *recorded.covariances.shape[1:3])
    data = SubjectData.of(recorded, len(model.classes), model.hyper)
    if recorded.bands_through and isinstance(model.shared.centre, BandCentre):
        data = data.with_bands(recorded.bands_through, model.shared.centre.basis)
    data = data.after(earlier) if earlier else data
    person = fit_subject(data, model.shared, model.heads_for(subject), model.parameters["rank"])
    return replace(model, subjects={**model.subjects, subject: person}, default_subject=subject)


def with_trial(model: Model, subject: str, logs: Blocks, label: int) -> Model:
    """The model with one more trial in the newest run of `subject`. `logs` are that trial's, recentred."""
    earlier = model.subjects[subject]
    data = SubjectData.of_model(earlier, model.hyper)
    vector = tangent_vectors(logs, model.hyper) - earlier.offset
    data = replace(
        data,
        vectors=np.r_[data.vectors, cut_back(vector, data.vectors, earlier.centre.layout, model.hyper)],
        labels=np.r_[data.labels, label],
        runs=np.r_[data.runs, data.runs.max()],
        newest=np.r_[data.newest, True],
    )
    person = fit_subject(data, model.shared, model.heads_for(subject), model.parameters["rank"])
    return replace(model, subjects={**model.subjects, subject: person}, default_subject=subject)
