"""The public cohort as a decoder that is ready for use."""

from collections.abc import Iterable, Sequence

import numpy as np

from bci_mtml.cohorts.cohort import DEFAULT_CLASSES, Cohort
from bci_mtml.cohorts.matching import check_channel_list
from bci_mtml.data.preparation import Preparation
from bci_mtml.data.trials import Trials
from bci_mtml.datasets.public.physionet import CLASSES as CLASSES
from bci_mtml.datasets.public.physionet import N_SUBJECTS as N_SUBJECTS
from bci_mtml.estimators.multitask import MultitaskDecoder

DEFAULT_SUBJECTS = range(1, 9)


def public_cohort(
    ch_names: Sequence[str] | None = None,
    classes: Sequence[str] = DEFAULT_CLASSES,
    subjects: Iterable[int] | str = DEFAULT_SUBJECTS,
    *,
    preparation: Preparation | None = None,
    sfreq: float | None = None,
) -> MultitaskDecoder:
    """A decoder that needs no calibration. The first call downloads PhysioNet's recordings to MNE's data folder.

    A clone of it starts from the same cohort, so it can be cross-validated.

    Parameters
    ----------
    ch_names : sequence of str, optional
        Your channels, in the order of your arrays; by default PhysioNet's 64. Those that it lacks are interpolated
        or left out, with a warning.
    classes : sequence of str
        Two or more of left_hand, right_hand, feet, hands and rest.
    subjects : iterable of int, or "all"
        PhysioNet's people, from 1 to 109. Each is a download of 16 MB for left and right hand.
    preparation : Preparation, optional
        The band, window and filter of your trials.
    sfreq : float, optional
        The sampling rate of the arrays that it will be given. `mne.Epochs` bring their own.
    """
    if ch_names is not None:
        check_channel_list(ch_names)
    decoder = MultitaskDecoder(
        cohort=Cohort("public", subjects, preparation=preparation),
        ch_names=None if ch_names is None else list(map(str, ch_names)),
        classes=np.unique(list(map(str, classes))).tolist(),
        sfreq=sfreq,
    )
    return decoder.fit_cohort()


def public_trials(
    ch_names: Sequence[str] | None,
    classes: Sequence[str] = DEFAULT_CLASSES,
    *,
    subjects: Iterable[int] | str = DEFAULT_SUBJECTS,
    preparation: Preparation | None = None,
) -> Trials:
    return Cohort("public", subjects).trials(ch_names, classes, preparation)
