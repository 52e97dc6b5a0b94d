"""`bci-mtml inspect`"""

import argparse
from pathlib import Path

from bci_mtml.cli.data_options import (
    DATA_HELP,
    add_data_options,
    add_vector_options,
    read_records,
    vectors_from,
    window_text,
)
from bci_mtml.cli.models import add_public_options, model_from
from bci_mtml.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", metavar="DATA|MODEL", help=f"a model file, public, vector data, or {DATA_HELP}"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="draw a model's scalp patterns, bands and likeness there"
    )
    add_public_options(parser)
    add_data_options(parser)
    add_vector_options(parser)


def run(args: argparse.Namespace) -> None:
    from bci_mtml.decoder.model_file import is_model_file
    from bci_mtml.estimators.multitask import is_public
    from bci_mtml.report.data_text import describe, describe_vectors
    from bci_mtml.report.signal_text import describe_signal

    first = args.data[0]
    is_one = len(args.data) == 1
    args.data = first if is_one else args.data
    if is_one and (is_public(args.data) or is_model_file(args.data)):
        _inspect_model(args)
    elif args.out:
        raise InputError(f"--out draws what a model learned, and {first} is not a model. Leave it out.")
    elif is_one and (vectors := vectors_from(args)) is not None:
        print(describe_vectors(vectors))
    else:
        (trials,) = read_records(args)
        print(describe(trials), describe_signal(trials), sep="\n\n")
        if trials.preparation and not args.window:
            print(f"\nTrials run from {window_text(args, trials.preparation)}.")


def _inspect_model(args: argparse.Namespace) -> None:
    from bci_mtml.decoder.patterns import patterns_of
    from bci_mtml.report.model_text import describe_model

    model = model_from(args.data, args)._model
    folder = args.out
    patterns = patterns_of(model)
    print(describe_model(model, patterns))
    if folder:
        from bci_mtml.report.drawing import save_figures
        from bci_mtml.report.patterns import MAX_SUBJECTS, pattern_figures
        from bci_mtml.report.rhythm_figure import BANDS_ALONE, rhythm_figure
        from bci_mtml.report.rhythms import rhythms_of

        simulated = model.acquisition.simulated
        bands = {}
        if patterns.bands:
            titles = {None: "shared"} | {name: f"subject {name}" for name in patterns.subjects[:MAX_SUBJECTS]}
            people = [rhythms_of(title, None, patterns, name) for name, title in titles.items()]
            bands["bands"] = rhythm_figure(people, BANDS_ALONE, simulated)
        for written in save_figures({**pattern_figures(patterns, simulated=simulated), **bands}, folder):
            print(f"Wrote {written}")
