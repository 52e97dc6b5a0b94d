"""`bci-mtml predict`: whose model each person gets, where a centre starts afresh, and what is written."""

import argparse
import logging
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bci_mtml import __version__
from bci_mtml.cli.data_options import DATA_HELP, add_data_options, check_output
from bci_mtml.cli.main import with_flags
from bci_mtml.cli.models import MODEL_HELP, ModelArgument, add_public_options
from bci_mtml.datasets.names import listing
from bci_mtml.datasets.trials import UNLABELLED, Trials, in_order, rows_by
from bci_mtml.decoder.calibration import matched
from bci_mtml.decoder.channel_check import Findings, SignalWarning, warn_of
from bci_mtml.report import methods_text, predictions
from bci_mtml.report.data_text import signal_facts
from bci_mtml.report.predictions import Answers, Result
from bci_mtml.report.spectra import Rhythms, rhythms_of, spectra_of, why_no_spectra
from bci_mtml.report.wording import count, data_name
from bci_mtml.utils.background import progress
from bci_mtml.utils.errors import InputError, warn
from bci_mtml.utils.files import write_text
from bci_mtml.utils.scorecard import ALPHA, ONE_CLASS, label_positions
from bci_mtml.utils.types import Array

if TYPE_CHECKING:
    from bci_mtml.decoder.model import Model
    from bci_mtml.decoder.patterns import Patterns

_SUMMARY = "summary.csv"
_PAGE = "report.html"
_METHODS = "methods.txt"

logger = logging.getLogger(__name__)


class _Decoded(NamedTuple):
    answers: Answers
    method: str  # in a sentence or two
    cautions: list[str]
    rhythms: dict[str, list[Rhythms]]  # for a report: by subject, one for each set of channels
    on_decoders: list[str]  # for the methods paragraph


def _decode_study(model: ModelArgument, records: Sequence[Trials], args: argparse.Namespace) -> _Decoded:
    """Each of a person's sessions starts afresh, and so does each cap or other lasting condition within it."""
    from bci_mtml.datasets.physionet import DEFAULT_SUBJECTS  # loads MNE, which --help does not need

    study = Trials.joined([record.without_signal() for record in records])
    people = _people(model, study, args)
    method = _method(people, args)
    logger.info("%s", method)
    probabilities: dict[int, Array] = {}
    findings: dict[int, Findings] = {}
    n_channels = np.empty(len(study), int)
    one_sided = []
    on_decoders: list[str] = []
    left_out = []
    n_public = args.public_subjects or len(DEFAULT_SUBJECTS)
    rhythms: dict[str, list[Rhythms]] = {}
    patterns_of = lru_cache(1)(lambda decoder: decoder.patterns())  # most people share their decoder
    with warnings.catch_warnings(record=True) as caught:  # the report has to show them too
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", SignalWarning)  # told once, for all the trials
        for positions, trials in _by_person_and_cap(records):
            subject = str(trials.subject[0])
            decoder = model.decoder_for(trials)
            name = people[subject]
            adapt = _adapts(name is None, args)
            n_channels[positions] = len(decoder.ch_names_ or ()) or trials.X.shape[1]
            if args.report:
                on_decoders += _on_decoder(decoder._model, trials, None if model.stored else n_public)
            if not model.stored and len(decoder._model.sources) < n_public:
                left_out.append(subject)
            if args.report and not why_no_spectra(trials):
                rhythms.setdefault(subject, []).append(_rhythms(trials, patterns_of(decoder), name))
            for rows in rows_by([trials.session, *trials.lasting_conditions().values()]).values():
                session = decoder.start_session(name, unknown=name is None, learn=args.learn)
                found = session.classify(trials.view(rows), adapt=adapt)
                probabilities.update(zip(positions[rows].tolist(), found.probabilities, strict=True))
                findings.update(zip(positions[rows].tolist(), found.findings, strict=True))
                truth = label_positions(trials.y[rows], decoder.classes_)
                if adapt and len(rows) > 1 and truth.min() == truth.max() >= 0:
                    one_sided.append(subject)
    answers = Answers(
        trials=study,
        classes=decoder.classes_.astype(str),
        probabilities=np.array([probabilities[row] for row in range(len(study))]),
        findings=[findings[row] for row in range(len(study))],
        n_channels=n_channels,
    )
    cautions = list(dict.fromkeys(str(warning.message) for warning in caught))
    if one_sided:
        cautions.append(
            f"Subject {listing(one_sided)} has a session or condition in which every cue is the same. A centre that "
            "adapts to it hides what marks that cue. Give the runs of all classes together, or --no-adapt."
        )
    on_decoders = list(dict.fromkeys(on_decoders))
    if left_out:
        names = ", ".join(dict.fromkeys(left_out))
        on_decoders.append(f"The cohort holds subject {names} too, each of whom was left out of their own cohort.")
    on_decoders += _on_adaptation(people, args)
    return _Decoded(answers=answers, method=method, cautions=cautions, rhythms=rhythms, on_decoders=on_decoders)


def _on_decoder(model: "Model", trials: Trials, n_public: int | None) -> list[str]:
    features = matched(model, trials)[0].features
    cohort = count(len(model.sources), "simulated " * model.acquisition.simulated + "subject") + ", in a stored model"
    if n_public:
        cohort = f"{count(n_public, 'subject')} of {methods_text.PUBLIC}"
    return [
        methods_text.on_features("The multitask decoder of bci-mtml", features, model.acquisition.n_channels),
        f"The cohort was {cohort}.",
    ]


def _on_adaptation(people: dict[str, str | None], args: argparse.Namespace) -> Iterator[str]:
    for is_stranger, part in ((True, "the cohort's shared part alone"), (False, "a personal part of the model")):
        if names := [subject for subject, name in people.items() if (name is None) == is_stranger]:
            who = "Every subject" if len(names) == len(people) else f"Subject {', '.join(names)}"
            how = "nothing adapted"
            if _adapts(is_stranger, args):
                how = "each session was recentred on its earlier trials, without their labels"
            yield f"{who} was decoded with {part}, and {how}{'; the decoder also learned from them' * args.learn}."


def _adapts(is_stranger: bool, args: argparse.Namespace) -> bool:
    return args.learn or (is_stranger if args.adapt is None else args.adapt)


def _rhythms(trials: Trials, patterns: "Patterns", name: str | None) -> Rhythms:
    spectra = spectra_of(trials)
    title = f"{spectra.n_trials} trials, {trials.X.shape[1]} channels"
    if patterns.bands:
        title += ", the cohort's bands" if name is None else f", the bands of subject {name}"
    return rhythms_of(title, spectra, patterns, name)


def _by_person_and_cap(records: Sequence[Trials]) -> Iterator[tuple[Array, Trials]]:
    """One person's trials on one set of channels, with their positions in the study."""
    groups: dict[tuple[object, ...], list[tuple[Trials, Array, int]]] = {}
    start = 0
    for record in records:
        for subject, rows in rows_by([record.subject]).items():
            groups.setdefault((subject, record.ch_names), []).append((record, rows, start))
        start += len(record)
    for parts in progress(groups.values(), "Decoding", "cap"):
        positions = np.concatenate([rows + start for _, rows, start in parts])
        found = [record.loaded().view(rows) for record, rows, _ in parts]
        yield positions, Trials.drained(found) if len(found) > 1 else found[0]


def _people(model: ModelArgument, study: Trials, args: argparse.Namespace) -> dict[str, str | None]:
    """The model's subject for each of the data's; None for a stranger."""
    found = in_order(study.subject)
    if args.name is not None:
        return dict.fromkeys(found, args.name)
    known, assumed = (model.stored.subjects_, model.stored.subject_) if model.stored else ([], None)
    unknown = [name for name in found if name not in known]
    if unknown and not args.allow_unknown:
        if assumed is not None and (len(found) == 1 or study.named_after_files):
            logger.info("Treating %s as the model's subject %s.", listing(unknown), assumed)
            return {name: assumed if name in unknown else name for name in found}
        if known and not study.named_after_files:
            raise InputError(
                f"Unknown subject {listing(unknown)} in {study.source}: the model has {listing(known)}. "
                "Add them with `bci-mtml calibrate`, say who it is with --name, or pass --allow-unknown."
            )
    return {name: None if name in unknown else name for name in found}


def _method(people: dict[str, str | None], args: argparse.Namespace) -> str:
    strangers = [subject for subject, name in people.items() if name is None]
    told = [f"The model lacks {listing(strangers)}, so only its shared part is used."] * bool(strangers)
    centre = "a centre of its own, from its earlier trials and without their labels"
    if args.learn:
        told.append(f"Each session gets {centre}, and the decoder learns from those trials.")
    elif args.adapt:
        told.append(f"Each session gets {centre}.")
    elif strangers and args.adapt is None:
        told.append(f"Each of their sessions gets {centre}. --no-adapt keeps the cohort's centre.")
    else:
        told.append("Each trial is decoded by itself, at the model's centre.")
    return " ".join(told)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("data", nargs="+", metavar="DATA", help=f"{DATA_HELP}. Several files make one data set")
    add("--out", type=Path, metavar="CSV", help="write a row for each trial")
    add(
        "--report",
        type=Path,
        metavar="DIR",
        help=f"write {_SUMMARY}, {_PAGE} and {_METHODS}: each person, session and condition",
    )
    add(
        "--adapt",
        action=argparse.BooleanOptionalAction,
        help="move the centre with each session, from earlier trials only (default: for people whom the model lacks)",
    )
    add("--learn", action="store_true", help="adapt, and learn from each trial once it is scored; labels are not used")
    who = parser.add_mutually_exclusive_group().add_argument
    who("--name", help="treat every trial as this subject's")
    who("--allow-unknown", action="store_true", help="give subjects that the model lacks its shared part")
    add_public_options(parser)
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.learn and args.adapt is False:
        raise InputError("--learn needs the centre to adapt. Leave out --no-adapt.")
    model = ModelArgument(args)
    records = model.read(by_cap=True)
    outputs = _checked_outputs(args)
    decoded = _decode_study(model, records, args)
    answers = decoded.answers
    doubts = predictions.doubts_about(answers)
    results = predictions.results_of(answers, doubts)
    messages = predictions.doubts_in_words(doubts)
    if ONE_CLASS in messages and not (args.adapt or args.learn):
        messages[ONE_CLASS] += " A new person, day or cap needs a centre of its own, which --adapt gives to everyone."
    cautions = [*decoded.cautions, *_other_classes(answers)]
    if args.out:
        predictions.write_predictions(args.out, answers)
    if args.report:
        _write_report(args, records, decoded, results, [*messages.values(), *cautions])
    outcome = f"Trials are decoded without their bad channels{'; see the column signal' * bool(args.out)}."
    warn_of(answers.findings, answers.trials.source, outcome)
    print(f"\n{predictions.describe_results(results)}\n", flush=True)
    for caution in predictions.joined_by_subject(cautions):
        logger.warning("%s", caution)
    for message in messages.values():
        warn(message, SignalWarning)
    written = f"Wrote {', '.join(map(str, outputs))}" if outputs else "To keep the results, give --report or --out."
    print(f"Predicted {len(answers.trials)} trials of {answers.trials.source}. {written}")


def _checked_outputs(args: argparse.Namespace) -> list[Path]:
    report = [args.report / name for name in (_SUMMARY, _PAGE, _METHODS)] if args.report else []
    if args.report and args.report.exists() and not args.report.is_dir():
        raise InputError(f"{args.report} is a file. Give --report a folder.")
    if args.report and (args.report / "results.csv").is_file() and (args.report / "settings.json").is_file():
        raise InputError(
            f"{args.report} holds an evaluation, whose {_PAGE} would be lost. Give --report another folder."
        )
    if args.out and args.report and args.out.resolve() in [path.resolve() for path in (args.report, *report)]:
        raise InputError(f"--report writes {args.out} too. Give --out another name.")
    outputs = [args.out, *report] if args.out else report
    for path in outputs:
        check_output(path)
    return outputs


def _other_classes(answers: Answers) -> list[str]:
    labels = answers.trials.y
    if not (others := labels[(answers.truth < 0) & (labels != UNLABELLED)].tolist()):
        return []
    return [
        f"Trials of {listing(others)} were decoded too, as {' or '.join(answers.classes)}. "
        "Name the cues with --events, or choose with --classes."
    ]


def _write_report(
    args: argparse.Namespace,
    records: Sequence[Trials],
    decoded: _Decoded,
    results: Sequence[Result],
    cautions: list[str],
) -> None:
    first = records[0]
    signal = signal_facts(first.X.shape[1], first.ch_names, first.sfreq, first.preparation)
    facts = {
        "Command": args.command_line,
        "Model": f"{args.model}, for {', '.join(decoded.answers.classes)}",
        "Decoding": decoded.method,
        **{name: signal[name] for name in ("Rate", "Band", "Window")},
        "Version": f"bci-mtml {__version__}",
    }
    title = first.source + " (simulated)" * (first.simulated and "simulated" not in first.source)
    seconds = methods_text.trial_seconds(first)
    sentences = methods_text.on_data(data_name({"data": first.source, "simulated": False}), records)
    sentences += [f"The classes were {', '.join(decoded.answers.classes)}.", *decoded.on_decoders]
    if any(result.accuracy is not None for result in results):
        sentences += [
            "Each session's accuracy was tested against always answering its commonest cue, by a one-sided binomial "
            f"test at {ALPHA:.0%}, without a correction.",
            methods_text.on_rate(seconds),
        ]
    methods = methods_text.methods_text([sentences], methods_text.installed_versions())
    write_text(args.report / _METHODS, methods)
    predictions.write_summary(args.report / _SUMMARY, results, seconds)
    predictions.write_page(
        args.report / _PAGE,
        title,
        results,
        list(map(with_flags, cautions)),
        facts,
        rhythms=decoded.rhythms,
        no_spectra=why_no_spectra(first),
        simulated=first.simulated,
        trial_seconds=seconds,
        methods=methods,
    )
