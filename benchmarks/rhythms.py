"""What the bands and whole trials are worth: `python benchmarks/rhythms.py [TASK ...] [--montages 3,8,22] [--jobs 2]`.

PhysioNet 1-8 is read from MNE's data folder. Each person's cohort is the other seven, with all their runs. With labels,
a person trains on consecutive runs in rotation and is tested on the others, each trial by itself. With none, each trial
is scored in recording order before anything is learned from it. Intervals are 95%, paired over the eight people.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from bci_mtml import SignalWarning
from bci_mtml.datasets import Preparation, Trials
from bci_mtml.datasets.channels import match_channels
from bci_mtml.datasets.formats.repairs import IV_IIA_CHANNELS
from bci_mtml.datasets.physionet import TRIAL_SECONDS, PhysioNet
from bci_mtml.evaluation import protocols
from bci_mtml.evaluation.baselines.adapters import for_unseen_subject
from bci_mtml.evaluation.cohorts import MatchedCohort
from bci_mtml.evaluation.registry import METHODS
from bci_mtml.evaluation.reproductions import EIGHT_CHANNELS
from bci_mtml.evaluation.split_runner import SplitRunner
from bci_mtml.report.statistics import compare_gaps


class Task(NamedTuple):
    classes: tuple[str, str]
    train_runs: tuple[int, ...]


TASKS = {
    "left-right": Task(classes=("left_hand", "right_hand"), train_runs=(1, 3, 5)),  # runs 3, 4, 7, 8, 11 and 12
    "hands-feet": Task(classes=("hands", "feet"), train_runs=(1, 2)),  # runs 6, 10 and 14
}
MONTAGES = {3: ("C3", "Cz", "C4"), 8: EIGHT_CHANNELS, 22: IV_IIA_CHANNELS}
SHORT = Preparation()
WHOLE = SHORT.lengthened(TRIAL_SECONDS)
DEFAULT = "the default"
VARIANTS = {
    DEFAULT: ("mtml", WHOLE),
    "one band, 0.5-2.5 s": ("mtml-one-band", SHORT),
    "one band, whole": ("mtml-one-band", WHOLE),
    "bands, 0.5-2.5 s": ("mtml", SHORT),
    "ts-lr-bands": ("ts-lr-bands", WHOLE),
    "ts-lr-transfer-bands": ("ts-lr-transfer-bands", WHOLE),
}
NO_LABELS = 0  # training runs


def read(task: Task, preparation: Preparation) -> Trials:
    source = PhysioNet(None, task.classes, preparation)
    source.fetch()
    trials = Trials.joined([part for person in source.people if (part := source.read(person)[0]) is not None])
    return trials.pick(match_channels(IV_IIA_CHANNELS, trials.ch_names or (), trials.source))


def accuracies(trials: Trials, task: Task, montage: int, variant: str) -> list[dict[str, object]]:
    """A row for each person and split."""
    trials = trials.pick(match_channels(MONTAGES[montage], trials.ch_names or (), trials.source))
    classes = np.unique(trials.y)
    people = list(protocols.rows_by_subject(trials))
    others = MatchedCohort(trials, trials, {name: [name] for name in people})
    runner, adapting = (SplitRunner(trials, adapt, cohort=others) for adapt in (False, True))
    method = METHODS[VARIANTS[variant][0]].build(None, 0)
    rows = []
    labelled = [split for size in task.train_runs for split in protocols.run_splits(trials, size)]
    online = {split.target_subject: split for split in protocols.online_splits(trials, [NO_LABELS])}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=SignalWarning):
        for name in people:
            results = [(split, runner.run(split.of(name), method, "labelled")) for split in labelled]
            results.append((online[name], adapting.run(online[name], for_unseen_subject(method), "online", True)))
            for split, result in results:
                hits = classes[result.predictions[name].chosen] == trials.y[split.test[name]]
                row = {"montage": montage, "variant": variant, "subject": name, "runs": split.size}
                rows.append(row | {"accuracy": 100 * hits.mean()})
    return rows


def line(title: str, rows: pd.DataFrame) -> str:
    """The default's accuracy, and for each other variant its own and the default's lead."""
    by_setting = rows.groupby(["variant", "subject", "montage", "runs"])["accuracy"].mean()
    scores = by_setting.groupby(["subject", "variant"]).mean().unstack()
    cells = [title, f"{scores[DEFAULT].mean():.1f}"]
    for variant in list(VARIANTS)[1:]:
        lead = compare_gaps(DEFAULT, variant, (scores[DEFAULT] - scores[variant]).to_numpy())
        low, high = lead.interval or (np.nan, np.nan)
        cells.append(f"{scores[variant].mean():.1f}; {lead.difference:+.1f} [{low:+.1f}, {high:+.1f}]")
    return f"| {' | '.join(cells)} |"


def show(name: str, table: pd.DataFrame) -> None:
    print(f"\n{name}: accuracy (%); the default's lead [interval]\n")
    print(f"| | {' | '.join(VARIANTS)} |\n|{'---|' * (len(VARIANTS) + 1)}")
    labelled = table[table["runs"] != NO_LABELS]
    for title, rows in [("with labels", labelled), ("no labels", table[table["runs"] == NO_LABELS])]:
        print(line(f"{title}, mean", rows))
        for montage, group in rows.groupby("montage"):
            print(line(f"{title}, {montage} channels", group))
    for runs, group in labelled.groupby("runs"):
        print(line(f"{runs} training run(s), mean", group), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"of {', '.join(TASKS)} (default: all)")
    parser.add_argument("--montages", default="3,8,22")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    for name in args.tasks or TASKS:
        trials = {preparation: read(TASKS[name], preparation) for preparation in (SHORT, WHOLE)}
        found = Parallel(args.jobs)(
            delayed(accuracies)(trials[preparation], TASKS[name], montage, variant)
            for montage in map(int, args.montages.split(","))
            for variant, (_, preparation) in VARIANTS.items()
        )
        show(name, pd.DataFrame([row for rows in found for row in rows]))


if __name__ == "__main__":
    main()
