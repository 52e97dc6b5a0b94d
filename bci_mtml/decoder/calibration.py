"""From a user's trials to a model: fitting people together, and adding a person or a session to a fitted model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bci_mtml.datasets.inputs import at_rate
from bci_mtml.datasets.trials import Trials
from bci_mtml.decoder.channel_check import warn_of
from bci_mtml.decoder.class_means import Recorded
from bci_mtml.decoder.fitting import BATCH_TRIALS, SubjectData, cut_back, fit_cohort, fit_subject
from bci_mtml.decoder.model import Hyperparameters, Model, Setup, tangent_vectors
from bci_mtml.decoder.recentring import Centre
from bci_mtml.decoder.screening import SCREENED
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import check_memory
from bci_mtml.utils.spd import Blocks
from bci_mtml.utils.types import Array


def fit_people(people: dict[str, Trials], setup: Setup, start: Model | None = None) -> Model:
    """The shared part and each person's. They join the sources of `start`."""
    recorded: dict[str, Recorded] = {}
    for name, trials in people.items():
        recorded[name] = Recorded.of(trials, setup.features)
        screening = recorded[name].screening
        if len(recorded) == 1:
            _check_size(list(map(len, people.values())), len(setup.classes), screening.covariances)
        warn_of(screening.findings, f"{trials.source}, subject {name}" if len(people) > 1 else trials.source, SCREENED)
    data: dict[str, SubjectData] = {}
    # Several people's bands are computed twice, since they would not fit in memory together.
    kept = {name: person.covariances for name, person in recorded.items() if len(people) == 1}

    def trials_of(name: str, centre: Centre, hyper: Hyperparameters) -> SubjectData:
        person = recorded.pop(name)
        covariances = kept.pop(name) if kept else person.covariances
        own = centre.like(covariances, hyper.shrinkage)
        data[name] = SubjectData.of(covariances, person.labels(setup.classes), person.runs, own, hyper)
        return data[name]

    members = {name: person.class_means(kept.get(name)) for name, person in recorded.items()}
    model = fit_cohort(members, setup, start, trials_of)
    subjects = {name: fit_subject(data[name], model, name) for name in people}
    return replace(model, subjects=subjects, default_subject=next(iter(people)) if len(people) == 1 else None)


def calibrated_on(model: Model, subject: str, trials: Trials, extend: bool) -> Model:
    """`calibrated`, on what is sound in the trials. Covariances leave a model without its bands."""
    model, trials = matched(model, replace(trials, ch_names=model.acquisition.ch_names))
    earlier = model.subjects.get(subject) if extend else None
    person = Recorded.of(trials, model.features, (earlier or model.shared).centre.broadband, bool(earlier))
    warn_of(person.screening.findings, trials.source, SCREENED)
    return calibrated(model, subject, person.covariances, person.labels(model.classes), person.runs, extend)


def calibrated(
    model: Model, subject: str, covariances: Array, labels: Array, runs: Array, extend: bool = False
) -> Model:
    """The model with one session of `subject`, who is then assumed. With `extend`, their earlier ones stay."""
    if (count := len(labels)) < 2:
        raise InputError(f"Calibration has too few trials ({count}; recentring needs 2).")
    earlier = model.subjects.get(subject) if extend else None
    broad = covariances[:, : model.features.n_broad_views]
    _check_size([count + (len(earlier.labels) if earlier else 0)], len(model.classes), broad)
    centre = model.shared.centre.like(covariances, model.hyper.shrinkage)
    data = SubjectData.of(covariances, labels, runs, centre, model.hyper)
    return with_subject(model, subject, data.after(earlier) if earlier else data)


def with_trial(model: Model, subject: str, logs: Blocks, label: int) -> Model:
    """The model with one more trial in the newest run of `subject`. `logs` are that trial's, recentred."""
    data = SubjectData.of_model(model.subjects[subject])
    vector = tangent_vectors(logs, model.hyper) - data.offset
    data = replace(
        data,
        vectors=np.r_[data.vectors, cut_back(vector, data.vectors, data.centre.layout, model.hyper)],
        labels=np.r_[data.labels, label],
        runs=np.r_[data.runs, data.runs.max()],
        newest=np.r_[data.newest, True],
    )
    return with_subject(model, subject, data)


def with_subject(model: Model, name: str, data: SubjectData) -> Model:
    return replace(model, subjects={**model.subjects, name: fit_subject(data, model, name)}, default_subject=name)


def matched(model: Model, trials: Trials) -> tuple[Model, Trials]:
    """The model itself, if the trials give all that it needs. A delay is a number of samples at the model's rate."""
    if model.features.delay:
        return model, at_rate(trials, model.acquisition.sfreq)
    return model if trials.kind == "epochs" and trials.sfreq else without_bands(model), trials


def without_bands(model: Model) -> Model:
    """For covariances, and arrays at an unknown rate. Each person is refitted on their broad band, once."""
    if model.broadband is None:
        return model
    if "without_bands" not in model.derived:
        broad = replace(model, features=model.features.broadband, shared=model.broadband, broadband=None)
        subjects = {
            name: fit_subject(SubjectData.of_model(subject).without_bands(), broad, name)
            for name, subject in model.subjects.items()
        }
        model.derived["without_bands"] = replace(broad, subjects=subjects)
    return model.derived["without_bands"]


def _check_size(trial_counts: Sequence[int], n_classes: int, broad: Array) -> None:
    """By the broad band: the narrow ones are kept in a few components, and add little."""
    trials = sum(trial_counts)
    most = max(trial_counts)
    batch = min(most, BATCH_TRIALS)
    kept = trials + (11 * n_classes + 3) * len(trial_counts)  # covariances, and each person's means, metric and head
    working = max(6 * most, most + 4 * n_classes * batch)  # recentring a person; embedding a batch
    numbers = (kept + working) * broad[0].size + 5 * n_classes * batch**2
    remedy = "Use fewer channels, subjects or sessions (`channels=`, `subjects=`, `sessions=`)."
    check_memory(8 * numbers, f"Fitting {trials} trials of {broad.shape[-1]} channels", remedy)
