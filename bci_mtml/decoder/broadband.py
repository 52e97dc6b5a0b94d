"""A model with bands, for trials that have none: covariances, and arrays at an unknown rate."""

from dataclasses import replace

from bci_mtml.data.filtering import at_rate
from bci_mtml.data.trials import Trials
from bci_mtml.decoder.model import Model, SubjectModel
from bci_mtml.decoder.subject_data import SubjectData
from bci_mtml.decoder.subject_fit import fit_subject


def matched(model: Model, trials: Trials) -> tuple[Model, Trials]:
    """The model itself, if the trials give all that it needs. A delay is a number of samples at the model's rate."""
    if model.features.delay:
        return model, at_rate(trials, model.acquisition.sfreq)
    return model if trials.kind == "epochs" and trials.sfreq else without_bands(model), trials


def without_bands(model: Model) -> Model:
    """The shared part was fitted both ways. Each person is refitted on the broad band of their trials, once."""
    if model.broadband is None:
        return model
    if "without_bands" not in model.derived:
        broad = replace(
            model,
            features=model.features.broadband,
            shared=model.broadband.shared,
            population_model=model.broadband.population_model,
            broadband=None,
        )
        subjects = {name: _refitted(subject, name, broad) for name, subject in model.subjects.items()}
        model.derived["without_bands"] = replace(broad, subjects=subjects)
    return model.derived["without_bands"]


def _refitted(subject: SubjectModel, name: str, broad: Model) -> SubjectModel:
    data = SubjectData.of_model(subject, broad.hyper).without_bands()
    return fit_subject(data, broad.shared, broad.heads_for(name), broad.parameters["rank"])
