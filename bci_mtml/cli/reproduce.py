"""`bci-mtml reproduce`"""

import argparse
import logging
from pathlib import Path

from bci_mtml.cli.data_options import add_data_options, comma_list, trials_from
from bci_mtml.cli.evaluate import add_run_options, add_study_options, show
from bci_mtml.cli.main import with_flags
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

NO_CALIBRATION = "no-calibration"
MOABB = "moabb"
_MOABB_OPTIONS = ("subjects", "channels", "accept_terms", "no_cache")
_TABLE = "no-calibration.csv"
_DEFAULT_DATA = "PhysionetMI"  # the public cohort downloads most of their files
_DEFAULT_SUBJECTS = list("12345678")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        nargs="*",
        metavar="DATA",
        help="data sets as for evaluate, or a folder of .npz files and vector sets (default: the paper's six). "
        f"After the word {NO_CALIBRATION}, left/right data sets for the table without labels (default: PhysioNet 1-8). "
        f"After the word {MOABB}, MOABB's left/right data sets, for its within-session table",
    )
    figures = "1: vectors, rank; 2: EEG, rank; 3: EEG, training ratio"
    add("--figures", type=comma_list(int), metavar="1,2,3", help=figures)
    add("--quick", action="store_true", help=f"one split, and fewer ranks and ratios; {NO_CALIBRATION}'s first row")
    add("--data-folder", metavar="DIR", help="where isolet, coil, letter and usps are (default: download)")
    methods = f"for {MOABB} (default: mtml-public,mtml,ts-lr,ts-lr-run-centred,fbcsp,acm-ts-svm)"
    add("--methods", type=comma_list(str), metavar="A,B", help=methods)
    add_run_options(parser)
    _add_no_calibration_options(parser)


def run(args: argparse.Namespace) -> int:
    others = argparse.ArgumentParser()
    _add_no_calibration_options(others)
    of_no_calibration = list(vars(others.parse_args([])))
    if args.data[:1] == [MOABB]:
        unused = [name for name in of_no_calibration if name not in _MOABB_OPTIONS]
        _refuse(args, [*unused, "figures", "data_folder", "splits", "quick"], "another form of reproduce")
        return _print_moabb_table(args.data[1:], args)
    _refuse(args, ["methods"], f"reproduce {MOABB}")
    if args.data[:1] == [NO_CALIBRATION]:
        _refuse(args, ["figures", "data_folder", "splits"], "the paper's figures")
        return _print_table_without_labels(args.data[1:], args)
    _refuse(args, of_no_calibration, f"reproduce {NO_CALIBRATION}")
    return _draw_figures(args)


def _add_no_calibration_options(parser: argparse.ArgumentParser) -> None:
    scope = f"These and the data options are for this form. {MOABB} takes --subjects, --channels and --accept-terms."
    add_study_options(parser.add_argument_group(NO_CALIBRATION, scope))
    add_data_options(parser)


def _refuse(args: argparse.Namespace, options: list[str], owner: str) -> None:
    if given := [name for name in options if getattr(args, name)]:
        raise InputError(f"`{given[0]}=` belongs to {owner}. Leave it out.")


def _print_table_without_labels(sources: list[str], args: argparse.Namespace) -> int:
    from bci_mtml.datasets import Trials
    from bci_mtml.datasets.vectors import is_vector_source
    from bci_mtml.evaluation.data_sets import read_all
    from bci_mtml.evaluation.main import Design, compare
    from bci_mtml.evaluation.reproductions import plan_without_labels
    from bci_mtml.evaluation.runner import takes_whole_trials
    from bci_mtml.report.table import COLUMNS, lead_table, lead_text
    from bci_mtml.utils.files import check_replaceable, write_csv

    def read(source: str) -> Trials:
        if is_vector_source(source):
            raise InputError(f"{source} is vector data, and no-calibration takes EEG.")
        subjects = args.subjects if sources else args.subjects or _DEFAULT_SUBJECTS
        options = argparse.Namespace(**vars(args) | {"data": source, "subjects": subjects})
        return trials_from(options, whole_trial=takes_whole_trials(args.out))

    if not sources:
        logger.info("No DATA is named, so this is %s. The README's table is of IV-IIa.", _DEFAULT_DATA)
    data_sets = [data for data in read_all(sources or [_DEFAULT_DATA], read) if isinstance(data, Trials)]
    plan = plan_without_labels(data_sets, Design.of(vars(args)), vars(args) | {"cache": not args.no_cache}, args.quick)
    check_replaceable(args.out / _TABLE)
    outcome = compare(plan, args.out, args.jobs, args.scheduler, False, args.command_line, with_flags)
    table = lead_table(outcome.results, outcome.settings)
    write_csv(args.out / _TABLE, COLUMNS, table.to_numpy())
    code = show(outcome, lead_text(table, outcome.settings))
    print(f"\nWrote {args.out / _TABLE}, {args.out / 'results.csv'} and {args.out / 'report.html'}")
    return code


def _print_moabb_table(names: list[str], args: argparse.Namespace) -> int:
    from bci_mtml.datasets.request import Request
    from bci_mtml.evaluation.reproductions import WithinSessionStudy, moabb_text
    from bci_mtml.evaluation.runner import run_study

    if not names:
        raise InputError(f"Name a data set, as in: bci-mtml reproduce {MOABB} BNCI2014_004")
    request = Request.of(subjects=args.subjects, channels=args.channels, accept_terms=args.accept_terms)
    studies = [WithinSessionStudy(name, request, args.methods, args.seed, not args.no_cache) for name in names]
    code = 0
    for study in studies:
        folder = args.out / study.settings["data"]
        outcome = run_study(study, folder, args.jobs, args.scheduler)
        code |= show(outcome, f"{moabb_text(outcome.results, outcome.settings)}\n\nWrote {folder / 'results.csv'}\n")
    return code


def _draw_figures(args: argparse.Namespace) -> int:
    from bci_mtml.evaluation.reproductions import PAPER_SETS, paper_studies, sets_in
    from bci_mtml.evaluation.runner import run_study
    from bci_mtml.report.curves import rank_figure, size_figure
    from bci_mtml.report.drawing import save_figures
    from bci_mtml.report.results import Study
    from bci_mtml.report.table import summary_table

    figures = args.figures or [1, 2, 3]
    if not set(figures) <= {1, 2, 3}:
        raise InputError("--figures takes 1, 2 and 3, the supplement's figures.")
    sources = [found for name in args.data or PAPER_SETS for found in sets_in(name, args.data_folder)]
    studies: dict[str, Study] = {}
    for source, folder, asked_for in sources:
        try:
            made = paper_studies(source, folder, figures, args.quick, args.splits, args.seed)
        except InputError as error:
            if args.data and asked_for:
                raise
            logger.warning("Leaving out %s: %s", source, error)
            continue
        studies |= {f"figure-{figure}-{Path(source).stem}": study for figure, study in made.items()}
    if not studies:
        raise InputError("No data is at hand for these figures. Name some, or try: bci-mtml reproduce demo --quick")
    code = 0
    for name, study in studies.items():
        outcome = run_study(study, args.out / name, args.jobs, args.scheduler)
        code |= show(outcome, summary_table(outcome.results, outcome.settings))
        draw = size_figure if name.startswith("figure-3") else rank_figure
        if figure := draw(outcome.results, error=True, simulated=study.settings["simulated"]):
            print(f"Wrote {save_figures({name: figure}, args.out)[0]}\n")
    return code
