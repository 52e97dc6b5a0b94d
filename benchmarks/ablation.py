"""What each of the decoder's constants earns: `python benchmarks/ablation.py IV2A.npz [CONSTANT ...]`.

Each is set to the value that switches its mechanism off. The data are the development trials: IV-2a's first session,
and PhysioNet 1-8 on eight channels, from MNE's data folder. A negative change of accuracy, or a positive one of the
log loss, means that the constant earns something.
"""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from bci_mtml import Cohort, MultitaskDecoder
from bci_mtml.comparison.no_calibration import EIGHT_CHANNELS
from bci_mtml.core.types import Array
from bci_mtml.datasets import Preparation, Trials, load_trials
from bci_mtml.decoder.hyperparameters import Hyperparameters

OFF = {
    "global_power": 0,
    "longest": 1e6,
    "band_weight": 1,
    "subject_scatter_weight": 0,
    "diagonal_weight": 1,
    "source_ridge": 0,
    "source_ridge_a_trial": 0,
    "shared_score_trials": 0,
    "most_source_scale": 1e6,
    "common_weight_spread": 0,
    "source_weight_spread": 1e-3,
    "rbf_gamma": 1e-3,
    "run_offset": 0,
    "temperature_spread": 1e3,
    "settling_confidence": 0,
    "self_training_rounds": 1,
    "balance": 0,
}
TASKS = ("no labels", "one run", "three runs")


def scores(trials: Trials, groups: int) -> Array:
    """(tasks, 2): accuracy and log loss, of each group of people with the others as the cohort."""

    def of_person(cohort: MultitaskDecoder, person: Trials) -> Iterator[tuple[float, float]]:
        runs = list(dict.fromkeys(person.run))
        yield scored(cohort.start_session(learn=True).predict_proba(person.without_labels(), adapt=True), person)
        for count in (1, 3):
            splits = [np.isin(person.run, runs[start : start + count]) for start in (0, 3)]
            found = [(cohort.calibrate(person.select(train)), person.select(~train)) for train in splits]
            yield np.mean([scored(model.predict_proba(test), test) for model, test in found], axis=0)

    def scored(probabilities: Array, test: Trials) -> tuple[float, float]:
        right = test.codes(np.unique(trials.y))
        accuracy = np.mean(probabilities.argmax(axis=1) == right)
        return 100 * accuracy, -np.log(probabilities[np.arange(len(right)), right]).mean()

    people = trials.by_subject()
    found = []
    for group in np.array_split(list(people), groups):
        cohort = MultitaskDecoder().fit(trials.select(~np.isin(trials.subject, group)))
        found += [list(of_person(cohort, people[name])) for name in group]
    return np.mean(found, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("iv2a", help="an .npz of IV-2a's covariances")
    parser.add_argument("constants", nargs="*", help=f"of {', '.join(OFF)} (default: all)")
    args = parser.parse_args()
    physionet = Cohort().trials(EIGHT_CHANNELS, preparation=Preparation(window=(0.5, 4)))
    runs = np.concatenate([np.arange(len(person)) // 15 for person in physionet.by_subject().values()])
    physionet = Trials(**vars(physionet) | {"run": runs.astype(str)})
    iv2a = load_trials(args.iv2a, sessions=["0train"])

    def both() -> Array:
        return np.r_[scores(iv2a, 3), scores(physionet, 4)]

    print(f"{'':24}IV-2a, then PhysioNet: {', '.join(TASKS)}")
    default = both()
    print(f"{'default':24}" + "  ".join(f"{accuracy:5.1f} {loss:6.3f}" for accuracy, loss in default), flush=True)
    for name in args.constants or OFF:
        with patch("bci_mtml.decoder.cohort_fit.Hyperparameters", partial(Hyperparameters, **{name: OFF[name]})):
            changes = both() - default
        print(f"{name:24}" + "  ".join(f"{accuracy:+5.1f} {loss:+6.3f}" for accuracy, loss in changes), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
