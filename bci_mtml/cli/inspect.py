"""`bci-mtml inspect`"""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path

from bci_mtml.cli.data_options import (
    DATA_HELP,
    add_data_options,
    add_vector_options,
    read_records,
    requested,
    vectors_from,
    window_text,
)
from bci_mtml.cli.main import with_flags
from bci_mtml.cli.models import add_public_options, model_from
from bci_mtml.datasets.loading import list_unread
from bci_mtml.datasets.request import Request
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import note_inputs, write_csv

_TABLE_FORMAT = 1
_MOST_REASONS = 5  # for leaving files out; the table has all


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", metavar="DATA|MODEL", help=f"a model file, public, vector data, or {DATA_HELP}"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="draw a model's scalp patterns, bands and likeness there"
    )
    parser.add_argument(
        "--report", type=Path, metavar="DIR", help="check that the scores come from the motor cortex, and report there"
    )
    add_public_options(parser)
    add_data_options(parser)
    add_vector_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.report:
        print("Checking the recordings, one session at a time.", file=sys.stderr, flush=True)
    from bci_mtml.report.data_text import describe, describe_signal, describe_vectors

    first, *others = args.data
    args.data = args.data if others else first
    if not others and _is_model(first):
        if args.report:
            raise InputError(f"--report checks recordings, and {first} is a model. Draw it with --out.")
        _inspect_model(args)
    elif args.out:
        raise InputError(f"--out draws what a model learned, and {first} is not a model. Leave it out.")
    elif not others and (vectors := vectors_from(args)) is not None:
        if args.report:
            raise InputError(f"--report checks EEG, and {first} is vector data. Leave it out.")
        print(describe_vectors(vectors))
    elif args.report:
        _check_study(args, f"{first} and {len(others)} more" if others else first)
    else:
        (trials,) = read_records(args)
        print(describe(trials), end="\n\n", flush=True)  # checking the signal takes a while
        print(describe_signal(trials))
        if trials.preparation and not args.window:
            print(f"\nTrials run from {window_text(args, trials.preparation)}.")


def _is_model(name: str) -> bool:
    from bci_mtml.decoder.model_file import is_model_file, is_public

    return is_public(name) or is_model_file(name)


def _check_study(args: argparse.Namespace, title: str) -> None:
    import pandas as pd

    from bci_mtml.evaluation import controls, recordings
    from bci_mtml.report.desynchronisation import maps_of
    from bci_mtml.report.inspection import write_report

    asked = Request.of(**requested(args))
    request, unread = list_unread(args.data, asked)
    args.report.mkdir(parents=True, exist_ok=True)
    survey = recordings.Survey(request)
    rows, maps, windows = [], {}, set()
    for session in survey.sessions(unread):
        rows.append(row := controls.check(session))
        name = ", ".join(filter(None, [f"Subject {row['subject']}", f"session {row['session']}", session.condition]))
        print(f"{name}: {row['verdict']}. {row['reason']}", flush=True)
        trials, long = session.trials, session.unfiltered
        if used := trials.preparation:
            windows.add("{:g} to {:g} s".format(*used.window))
        if used and long and trials.sfreq and trials.ch_names and any(long.y):
            signal = long.X, -recordings.LEAD_SECONDS, trials.sfreq, trials.ch_names, trials.positions
            maps[row["subject"], row["session"], session.condition] = maps_of(*signal, long.y, used.window, session.bad)
    files = pd.DataFrame(survey.rows, columns=recordings.COLUMNS, dtype=object)
    files[["left_out", "notes"]] = files[["left_out", "notes"]].map(with_flags)
    checks = pd.DataFrame(rows, columns=controls.COLUMNS)
    for name, table in {"recordings": files, "checks": checks}.items():
        versioned = table.assign(format=_TABLE_FORMAT)
        write_csv(args.report / f"{name}.csv", list(versioned), versioned.itertuples(index=False))
    left_out, reasons = files[files.left_out != ""], defaultdict(list)
    for file, reason in zip(left_out.file, left_out.left_out, strict=True):
        reasons[reason.removeprefix(file).lstrip(": ")].append(file)
    for reason, (file, *others) in list(reasons.items())[:_MOST_REASONS]:
        print(f"Left out {file}{f' and {len(others)} more' * bool(others)}: {reason}")
    if not rows:
        raise InputError(f"No recording is usable. {args.report / 'recordings.csv'} gives the reasons.")
    facts = {"Decoder": "MultitaskDecoder, fitted on each session's other runs with no cohort"}
    if windows:
        facts |= {"Band": "{:g} to {:g} Hz".format(*asked.preparation.band), "Window": "; ".join(sorted(windows))}
    page = write_report(args.report, title, files, checks, maps, facts, survey.simulated)
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(checks.verdict).most_common())
    print(f"\nVerdicts{' on simulated data' * survey.simulated}: {verdicts}.")
    print(f"Used {len(files) - len(left_out)} of {len(files)} recordings.")
    print(f"Wrote {page}, with checks.csv and recordings.csv beside it")


def _inspect_model(args: argparse.Namespace) -> None:
    from bci_mtml.decoder.model_file import is_public, read_model
    from bci_mtml.decoder.patterns import patterns_of
    from bci_mtml.report.data_text import describe_model

    if is_public(args.data) or args.channels or args.public_subjects:
        model = model_from(args.data, args)._model
    else:  # without the estimator, whose import would be most of the time
        note_inputs([args.data])
        model = read_model(args.data)
    patterns = patterns_of(model)
    print(describe_model(model, patterns))
    if args.out:
        from bci_mtml.report.drawing import save_figures
        from bci_mtml.report.patterns import MAX_SUBJECTS, pattern_figures
        from bci_mtml.report.spectra import BANDS_ALONE, rhythm_figure, rhythms_of

        simulated = model.acquisition.simulated
        bands = {}
        if patterns.bands:
            titles = {None: "shared"} | {name: f"subject {name}" for name in patterns.subjects[:MAX_SUBJECTS]}
            people = [rhythms_of(title, None, patterns, name) for name, title in titles.items()]
            bands["bands"] = rhythm_figure(people, BANDS_ALONE, simulated)
        for written in save_figures({**pattern_figures(patterns, simulated=simulated), **bands}, args.out):
            print(f"Wrote {written}")
