"""`bci-mtml stream public`: the public cohort, for a stream's channels and the classes that the options name."""

import argparse
import logging
from collections.abc import Sequence

from bci_mtml.core.errors import InputError
from bci_mtml.data.channels import electrodes, is_eeg
from bci_mtml.data.preparation import Preparation
from bci_mtml.estimators.multitask import MultitaskDecoder
from bci_mtml.estimators.public import CLASSES, DEFAULT_CLASSES, DEFAULT_SUBJECTS, public_cohort, public_trials
from bci_mtml.online.inlets import Connection

logger = logging.getLogger(__name__)

_CAUSAL = Preparation(causal=True)


def public_classes(args: argparse.Namespace, events: dict[str, str] | None) -> tuple[str, ...]:
    """Those of --events, or left and right hand; and that of --rest."""
    if args.rest not in (None, *CLASSES):
        raise InputError(f"--rest names the class {args.rest}, and the public cohort has {', '.join(CLASSES)}.")
    named = {*(events or {}).values(), args.rest} & set(CLASSES)
    if len(named - {args.rest}) < 2:
        named |= set(DEFAULT_CLASSES)
    return tuple(name for name in CLASSES if name in named)


def _subjects(args: argparse.Namespace) -> range:
    return range(1, args.public_subjects + 1) if args.public_subjects else DEFAULT_SUBJECTS


def fetch_public(args: argparse.Namespace, classes: Sequence[str]) -> None:
    """Download and cache the cohort now: once the stream is open, its buffer lasts only a minute."""
    public_trials(["C3", "C4"], classes, subjects=_subjects(args), preparation=_CAUSAL)


def public_model(args: argparse.Namespace, classes: Sequence[str], connection: Connection) -> MultitaskDecoder:
    if connection.is_text or not (names := args.stream_channels or connection.ch_names):
        raise InputError(
            f"The public cohort needs EEG with channel names, and the stream {args.source!r} has none. "
            "Correct --source, or name its channels with --stream-channels."
        )
    names = electrodes(list(filter(is_eeg, names)))
    logger.info("Fitting the public cohort for %s on %d channels.", ", ".join(classes), len(names))
    return public_cohort(names, classes, _subjects(args), preparation=_CAUSAL)
