"""`bci-mtml predict`"""

import argparse
import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bci_mtml.cli.data_options import DATA_HELP, add_data_options, check_output
from bci_mtml.cli.models import MODEL_HELP, add_public_options, model_and_trials
from bci_mtml.core.errors import InputError
from bci_mtml.core.files import write_csv
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED, Trials, in_order
from bci_mtml.preprocessing.findings import Findings, SignalWarning, warn_of

if TYPE_CHECKING:
    from bci_mtml import MultitaskDecoder

_MOST_NAMED = 8

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("data", nargs="+", metavar="DATA", help=f"{DATA_HELP}. Several files make one data set")
    add("--out", type=Path, required=True, metavar="CSV", help="a row for each trial")
    add("--adapt", action="store_true", help="follow drift within each session, from earlier trials only")
    add("--learn", action="store_true", help="adapt, and learn from each trial once it is scored; labels are not used")
    who = parser.add_mutually_exclusive_group().add_argument
    who("--name", help="treat every trial as this subject's")
    who("--allow-unknown", action="store_true", help="give subjects that the model lacks its shared part")
    add_public_options(parser)
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    decoder, trials = model_and_trials(args)
    check_output(args.out)
    classes, (probabilities, findings) = decoder.classes_.astype(str), _decode(decoder, trials, args)
    predicted = classes[probabilities.argmax(axis=1)]
    columns = {
        "trial": np.arange(len(trials)),
        **{name: getattr(trials, name) for name in ("subject", "session", "run")},
        "label": trials.y,
        "predicted": predicted,
        **{f"p_{name}": own for name, own in zip(classes, probabilities.T, strict=True)},
        "signal": np.array(["; ".join(map(str, own)) or "ok" for own in findings]),
    }
    write_csv(args.out, list(columns), zip(*(own.tolist() for own in columns.values()), strict=True))
    warn_of(findings, trials.source, "Trials are decoded without their bad channels; see the column signal.")
    print(f"Predicted {len(trials)} trials of {trials.source}. Wrote {args.out}")
    if (scored := np.isin(trials.y, classes)).any():
        accuracy = np.mean(predicted[scored] == trials.y[scored])
        print(f"Accuracy on the {scored.sum()} that have one of the model's classes: {accuracy:.1%}")
    if others := in_order(trials.y[~scored & (trials.y != UNLABELLED)]):
        logger.warning(
            "Trials of %s were decoded too, as %s. Name the cues with --events, or choose with --classes.",
            ", ".join(others[:_MOST_NAMED]) + (" and more" if len(others) > _MOST_NAMED else ""),
            " or ".join(classes),
        )


def _decode(decoder: "MultitaskDecoder", trials: Trials, args: argparse.Namespace) -> tuple[Array, list[Findings]]:
    """Each of a subject's sessions starts afresh."""
    probabilities, findings = np.empty((len(trials), len(decoder.classes_))), dict[int, Findings]()
    for subject, name in _people(decoder, trials, args).items():
        for session in np.unique(trials.session[trials.subject == subject]):
            rows = np.flatnonzero((trials.subject == subject) & (trials.session == session))
            started = decoder.start_session(name, unknown=name is None, learn=args.learn)
            with warnings.catch_warnings(action="ignore", category=SignalWarning):  # told once, for all the trials
                found = started.classify(trials.select(rows), adapt=args.adapt or args.learn)
            probabilities[rows] = found.probabilities
            findings.update(zip(rows.tolist(), found.findings, strict=True))
    return probabilities, [findings[row] for row in range(len(trials))]


def _people(decoder: "MultitaskDecoder", trials: Trials, args: argparse.Namespace) -> dict[str, str | None]:
    """The model's subject for each of the data's; None for an unknown person."""
    found = np.unique(trials.subject).tolist()
    if args.name is not None:
        return dict.fromkeys(found, args.name)
    unknown = [name for name in found if name not in decoder.subjects_]
    if unknown and len(found) == 1 and decoder.subject_ is not None and not args.allow_unknown:
        logger.info("Treating %s as the model's subject %s.", found[0], decoder.subject_)
        return {found[0]: decoder.subject_}
    # A lone file is named after itself, which claims nothing about who was recorded.
    if unknown and decoder.subjects_ and not args.allow_unknown and not trials.named_after_files:
        raise InputError(
            f"Unknown subject {', '.join(unknown)} in {trials.source}: the model has {', '.join(decoder.subjects_)}. "
            "Add them with `bci-mtml calibrate`, say who it is with --name, or pass --allow-unknown."
        )
    if unknown and not args.learn:
        remedy = "--learn or calibrating helps."
        logger.warning("The model lacks %s, so only its shared part is used. %s", ", ".join(unknown), remedy)
    return {name: None if name in unknown else name for name in found}
