"""Which model a person starts from."""

import logging
from collections.abc import Sequence
from pathlib import Path

from bci_mtml.core.errors import InputError
from bci_mtml.data.channels import electrodes, is_eeg
from bci_mtml.data.preparation import Preparation
from bci_mtml.estimators import public
from bci_mtml.estimators.multitask import MultitaskDecoder, is_public, load
from bci_mtml.live import person

logger = logging.getLogger(__name__)

_REST = "rest"


class Models:
    """A model from a file has its classes. The public cohort and the demo's are fitted for those that are chosen.

    Attributes
    ----------
    offered, chosen : the classes that can be cued, and those that are unless the page says otherwise.
    rest : the class that is no command, if there is one.
    continues : whether the model is the person's own, from an earlier day.
    """

    def __init__(
        self,
        name: str | None,
        own: Path,
        *,
        demo: bool,
        rest: str | None = None,
        wanted: Sequence[str] = (),
        public_subjects: int | None = None,
    ) -> None:
        self.continues, self._fixed = own.exists(), None
        self._is_simulated = demo and name is None
        self._subjects = range(1, public_subjects + 1) if public_subjects else public.DEFAULT_SUBJECTS
        if public_subjects and (self._is_simulated or (name and not is_public(name))):
            raise InputError("`public_subjects=` is for the model called public. Leave it out.")
        if self.continues:
            logger.info("Continuing from %s%s.", own, f", and not from {name}" * bool(name and Path(name) != own))
            self._fixed = load(own)
        elif name and not is_public(name):
            self._fixed = load(name)
        if self._fixed:
            classes = usual = tuple(map(str, self._fixed.classes_))
        elif self._is_simulated:
            classes = usual = (*person.CLASSES, _REST)
        else:
            classes, usual = public.CLASSES, public.DEFAULT_CLASSES
        self.rest = rest or (_REST if _REST in classes else None)
        if unknown := [own for own in (*wanted, rest) if own and own not in classes]:
            raise InputError(f"Unknown class {unknown[0]}: the model has {', '.join(classes)}.")
        self.offered = tuple(own for own in classes if own != self.rest)
        if len(self.offered) < 2:
            raise InputError(f"The page needs two classes besides rest, and the model has {', '.join(classes)}.")
        chosen = tuple(own for own in self.offered if own in wanted)
        self.chosen = chosen if len(chosen) > 1 else tuple(own for own in self.offered if own in usual)
        self.preparation = (self._fixed and self._fixed.preparation_) or Preparation(causal=True)

    @property
    def is_fixed(self) -> bool:
        return self._fixed is not None

    def make(self, ch_names: Sequence[str], classes: Sequence[str]) -> MultitaskDecoder:
        """This can take a while, and may download the public cohort."""
        if self._fixed:
            return self._fixed
        with_rest = [*classes, self.rest or _REST]
        if self._is_simulated:
            return person.simulated_model(with_rest, self.preparation)
        names = electrodes(list(filter(is_eeg, ch_names)))
        logger.info("Fitting the public cohort for %s on %d channels.", ", ".join(with_rest), len(names))
        return public.public_cohort(names, with_rest, self._subjects, preparation=self.preparation)
