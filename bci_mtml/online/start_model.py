"""Which model a stream starts from: the public cohort, a given one, or the person's from an earlier day."""

import logging
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from sklearn.utils.validation import check_is_fitted

from bci_mtml.datasets.channels import electrodes, is_eeg, match_channels, present_channels
from bci_mtml.datasets.electrodes import Channels, check_channel_list, check_motor_cortex, placed
from bci_mtml.datasets.montage import Montage, place_channels, read_montage
from bci_mtml.datasets.physionet import CLASSES, DEFAULT_SUBJECTS
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.decoder.cohort import DEFAULT_CLASSES
from bci_mtml.decoder.multitask import MultitaskDecoder, is_public, load, public_cohort
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.validation import group_name

logger = logging.getLogger(__name__)

REST = "rest"
_REST_REMEDY = " Fit or calibrate a model with trials of rest, or learn rest from sitting still with `rest_seconds=`."


class StartModel:
    """`classes` are all that it can have, and `usual` those that it has unless others are asked for.

    `stored` is the model, if it is fitted already. It `continues` if it holds earlier days that are to be added to.
    """

    classes: tuple[str, ...]
    usual: tuple[str, ...]
    preparation = Preparation(causal=True)
    stored: MultitaskDecoder | None = None
    continues = False

    def chosen(self, wanted: Iterable[str], rest: str | None) -> tuple[str, ...]:
        """The commands among `wanted`, with the usual ones if those are under two."""
        names = set(wanted) & set(self.classes) - {rest}
        names |= set(self.usual) - {rest} if len(names) < 2 else set()
        return tuple(name for name in self.classes if name in names)

    def check(self, ch_names: Channels, where: str) -> None:
        """Refuse at once the channels that `fit` or the decoder would refuse."""

    def fit(self, ch_names: Channels | None, classes: Sequence[str]) -> MultitaskDecoder:
        raise NotImplementedError


class PublicCohort(StartModel):
    classes = CLASSES
    usual = DEFAULT_CLASSES

    def __init__(self, n_subjects: int | str | None) -> None:
        self._subjects = range(1, n_subjects + 1) if isinstance(n_subjects, int) else n_subjects or DEFAULT_SUBJECTS

    def check(self, ch_names: Channels, where: str) -> None:
        check_motor_cortex(*placed(ch_names), "the public cohort")

    def fit(self, ch_names: Channels | None, classes: Sequence[str]) -> MultitaskDecoder:
        names, places = placed(() if ch_names is None else ch_names)
        cap = {name: places.get(name) for name in electrodes(list(filter(is_eeg, names)))}
        logger.info("Fitting the public cohort for %s on %s channels.", ", ".join(classes), len(cap) or "its")
        return public_cohort(None if ch_names is None else cap, classes, self._subjects, preparation=self.preparation)


class StoredModel(StartModel):
    stored: MultitaskDecoder

    def __init__(self, model: MultitaskDecoder, continues: bool = False) -> None:
        check_is_fitted(model)
        if not (model.ch_names_ and model.sfreq_ and model.preparation_):
            needs = {"channel names": "ch_names_", "sampling rate": "sfreq_", "filter and window": "preparation_"}
            lacking = ", ".join(need for need, name in needs.items() if not getattr(model, name))
            raise InputError(
                f"The model cannot decode a stream: it does not know its {lacking}. Calibrate it on a recording, "
                "with `bci-mtml calibrate MODEL RECORDING` or on load_trials(RECORDING)."
            )
        self.stored = model
        self.continues = continues
        self.classes = self.usual = tuple(map(str, model.classes_))
        self.preparation = model.preparation_

    def check(self, ch_names: Channels, where: str) -> None:
        needed = self.stored.ch_names_ or ()
        present = present_channels(needed, list(ch_names), where)
        match_channels(present, list(ch_names), where)
        if self.continues and (lacking := [name for name in needed if name not in present]):
            raise InputError(  # the saved model would lose these channels for good
                f"{where} lacks {', '.join(lacking)}, which the earlier days have. "
                "Use the same cap, or give their model as MODEL and keep today's elsewhere."
            )

    def fit(self, ch_names: Channels | None, classes: Sequence[str]) -> MultitaskDecoder:
        return self.stored


class Placing:
    """A stream's channels under the user's montage, if there is one, as `load_trials` would name and place them."""

    def __init__(self, montage: Montage | str | os.PathLike[str] | None) -> None:
        self.montage = montage if montage is None or isinstance(montage, Montage) else read_montage(montage)
        self._known: dict[tuple[str, ...], Channels] = {}  # a stream connects again after every gap

    def __call__(self, ch_names: Sequence[str], where: str = "The signal") -> Channels:
        if self.montage and (key := tuple(ch_names)) not in self._known:
            names, places = place_channels(key, self.montage, where)
            check_channel_list(names)
            self._known[key] = {name: places.get(name) for name in names}
        return self._known.get(tuple(ch_names), ch_names)


def start_model(
    model: StartModel | MultitaskDecoder | str | os.PathLike[str],
    n_public: int | str | None = None,
    personal: Path | None = None,
) -> StartModel:
    """If there is a model at `personal`, where today's is to be saved, that takes the place of `model`."""
    name = "" if isinstance(model, StartModel | MultitaskDecoder) else str(model)
    if n_public and not is_public(name):
        raise InputError("`public_subjects=` is for the model called public. Leave it out.")
    if personal and personal.exists() and personal.stat().st_size:
        instead = f", and not from {name}" if name and Path(name) != personal else ""
        logger.info("Continuing from %s%s.", personal, instead)
        return StoredModel(load(personal), continues=True)
    if isinstance(model, StartModel | MultitaskDecoder):
        return model if isinstance(model, StartModel) else StoredModel(model)
    return PublicCohort(n_public) if is_public(model) else StoredModel(load(model))


def class_named(label: object, classes: Sequence[str], remedy: str = "") -> str:
    """The one of `classes` that `label` stands for, as 1.0 does for "1"."""
    if (name := group_name(label)) not in (names := list(map(group_name, classes))):
        raise InputError(f"Unknown class {label}: the model has {', '.join(classes)}.{remedy}")
    return classes[names.index(name)]


def rest_class(rest: object, rest_seconds: float | None, classes: Sequence[str]) -> str | None:
    """The model's class for rest. With `rest_seconds` that is by default "rest", and there need not be one."""
    if rest_seconds and rest in (None, REST):
        return REST if REST in classes else None
    return None if rest is None else class_named(rest, classes, _REST_REMEDY)


def check_rate(sfreq: float, preparation: Preparation, where: str) -> None:
    if not 0 < sfreq < math.inf:
        raise InputError(f"{where} has no regular sampling rate. Give the amplifier's stream of raw EEG.")
    preparation.sections(sfreq, where)
