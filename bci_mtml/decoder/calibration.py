"""Adding a person, or another session of theirs, to a fitted model."""

from dataclasses import replace

from bci_mtml.core.errors import InputError
from bci_mtml.core.types import Array
from bci_mtml.decoder.cohort_fit import check_size
from bci_mtml.decoder.model import Model
from bci_mtml.decoder.subject_data import SubjectData
from bci_mtml.decoder.subject_fit import fit_subject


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
