"""From a user's trials to a model: fitting people together, and adding a person or a session to a fitted model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.data.acquisition import Acquisition
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.cohort_fit import Person, check_size, fit_cohort, montage_of
from bci_mtml.decoder.model import Model
from bci_mtml.decoder.subject_data import SubjectData
from bci_mtml.decoder.subject_fit import fit_subject
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.findings import warn_of
from bci_mtml.preprocessing.screening import SCREENED, screened


def recorded_covariances(model: Model, trials: Trials) -> Array:
    """In the amplifier's reference, where a bad channel has not yet spread to the others."""
    return covariances_of(
        replace(trials, average_reference=False), model.parameters["features"], model.acquisition.sfreq
    )


def fit_people(
    people: dict[str, Trials],
    classes: Array,
    acquisition: Acquisition,
    parameters: dict[str, Any],
    start: Model | None = None,
) -> Model:
    """The shared part and each person's. They join the sources of `start`."""

    def recorded() -> Iterator[Person]:
        for index, (name, trials) in enumerate(people.items()):
            covariances = covariances_of(replace(trials, average_reference=False), parameters["features"])
            if not index:
                check_size(list(map(len, people.values())), len(classes), *covariances.shape[1:3])
            yield Person(
                name=name,
                covariances=covariances,
                labels=trials.codes(classes),
                runs=trials.session_runs(),
                source=f"{trials.source}, subject {name}" if len(people) > 1 else trials.source,
            )

    model, data = fit_cohort(recorded(), classes, acquisition, parameters, start)
    subjects = {name: fit_subject(data[name], model.shared, model.heads_for(name), parameters["rank"]) for name in data}
    return replace(model, subjects=subjects, default_subject=next(iter(people)) if len(people) == 1 else None)


def calibrated_on(model: Model, subject: str, trials: Trials, extend: bool) -> Model:
    """`calibrated`, on what is sound in the trials."""
    earlier = model.subjects.get(subject) if extend else None
    centre, montage = (earlier or model.shared).centre, montage_of(model.acquisition)
    covariances, kept, findings = screened(recorded_covariances(model, trials), montage, centre, bool(earlier))
    warn_of(findings, trials.source, SCREENED)
    labels, runs = trials.codes(model.classes)[kept], trials.session_runs()[kept]
    return calibrated(model, subject, covariances, labels, runs, extend)


def calibrated(model: Model, subject: str, covariances: Array, labels: Array, runs: Array, extend: bool) -> Model:
    """The model with one session of `subject`, who is then assumed. With `extend`, their earlier ones stay."""
    if len(covariances) < 2:
        raise InputError(f"Calibration has too few trials ({len(covariances)}; recentring needs 2).")
    earlier = model.subjects.get(subject) if extend else None
    check_size(
        [len(covariances) + (len(earlier.labels) if earlier else 0)], len(model.classes), *covariances.shape[1:3]
    )
    data = SubjectData.of(covariances, labels, runs, len(model.classes), model.hyper)
    data = data.after(earlier) if earlier else data
    own = fit_subject(data, model.shared, model.heads_for(subject), model.parameters["rank"])
    return replace(model, subjects={**model.subjects, subject: own}, default_subject=subject)
