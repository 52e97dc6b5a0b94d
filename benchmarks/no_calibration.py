"""Sessions from no calibration: `python benchmarks/no_calibration.py IV2A.npz [PART ...] [--session 0train]`.

The tasks are those of `bci-mtml reproduce no-calibration`, which gives the peers. Each trial of one IV-2a session is
scored in recording order, before anything is learned from it. PhysioNet 1-8 is read from MNE's data folder.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from bci_mtml import MultitaskDecoder, SignalWarning, public_cohort
from bci_mtml.comparison.no_calibration import EIGHT_CHANNELS, HANDS, tasks_of
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED
from bci_mtml.datasets import Trials, load_trials
from bci_mtml.estimators.multitask import decoder_of
from bci_mtml.evaluation.analysis.statistics import compare_gaps
from bci_mtml.evaluation.inputs.cohorts import read_cohort

Decode = Callable[[Trials], Array]


def online(model: MultitaskDecoder, learn: bool, labels: int = 0) -> Decode:
    def decode(person: Trials) -> Array:
        shown = np.where(np.arange(len(person)) < labels, person.y, UNLABELLED)
        return model.classes_[
            model.start_session(unknown=True, learn=learn).classify(person, adapt=True, y=shown).chosen
        ]

    return decode


def tasks(trials: Trials) -> Iterator[tuple[str, list[tuple[Trials, Trials]]]]:
    """Each task's people, with the cohort for each."""
    for task in tasks_of(trials):
        people = task.trials.by_subject()
        everyone = task.trials
        if task.cohort:
            cohort = read_cohort(task.cohort, everyone, {})
            yield task.title, [(cohort, person) for person in people.values()]
        else:
            yield task.title, [(everyone.select(everyone.subject != name), person) for name, person in people.items()]


def scores(people: list[tuple[Trials, Trials]], build: Callable[[Trials], dict[str, Decode]]) -> dict[str, Array]:
    found = []
    built = {}
    for cohort, person in people:
        built = {id(cohort): built.get(id(cohort)) or build(cohort)}
        found.append({name: 100 * np.mean(decode(person) == person.y) for name, decode in built[id(cohort)].items()})
    return {name: np.array([row[name] for row in found]) for name in found[0]}


def show(title: str, found: dict[str, Array]) -> None:
    (first, ours), *others = found.items()
    print(f"{title}: {first} {ours.mean():.1f} (subjects {ours.min():.0f} to {ours.max():.0f})")
    for name, theirs in others:
        lead = compare_gaps(first, name, ours - theirs)
        low, high = lead.interval
        gap = f"{lead.difference:+.1f} [{low:+.1f}, {high:+.1f}], ahead on {lead.wins}, p = {lead.p:.3f}"
        print(f"    {name} {theirs.mean():.1f}; the first leads by {gap}", flush=True)


def first_labels(trials: Trials) -> None:
    def build(cohort: Trials) -> dict[str, Decode]:
        ours = MultitaskDecoder().fit(cohort)
        return {f"{count} labels": online(ours, True, count) for count in (0, 4, 8, 16, 32)}

    for title, people in tasks(trials):
        show(title, scores(people, build))


def unequal_classes(trials: Trials, earlier: Trials) -> None:
    """Left and right hand, one of which has 80% of the trials. A calibrated person has labelled the other session."""

    def skewed(person: Trials, common: str) -> Trials:
        rows = np.flatnonzero(person.y == common)
        rare = rng.choice(np.flatnonzero(person.y != common), len(rows) // 4, replace=False)
        return person.select(np.sort(np.r_[rows, rare]))

    def accuracies(model: MultitaskDecoder, person: Trials) -> list[float]:
        right = model.start_session(learn=model.subject_ is None).predict(person, adapt=True) == person.y
        return [100 * right.mean(), 100 * np.mean([right[person.y == name].mean() for name in HANDS])]

    people, before = (part.select(np.isin(part.y, HANDS)).by_subject() for part in (trials, earlier))
    for names, known, corrects in product((trials.ch_names, EIGHT_CHANNELS), (False, True), (True, False)):
        cohort = public_cohort(names)
        rng = np.random.default_rng(0)
        equal = []
        unequal = []
        if not corrects:
            cohort = decoder_of(replace(cohort._model, hyper=replace(cohort._model.hyper, imbalance_prior=0)))
        for name, person in people.items():
            model = cohort.calibrate(before[name]) if known else cohort
            equal.append(accuracies(model, person)[0])
            unequal += [accuracies(model, skewed(person, common)) for common in 2 * HANDS]
        plain, balanced = np.mean(unequal, axis=0) - np.mean(equal)
        title = f"{len(names)} channels, {'calibrated' if known else 'unknown'}{'' if corrects else ', uncorrected'}"
        print(f"{title}: {np.mean(equal):.1f}; at 80%, accuracy {plain:+.1f}, balanced {balanced:+.1f}", flush=True)


def awkward_cases(trials: Trials) -> None:
    def blocked(person: Trials) -> Trials:
        place = np.array([np.sum(person.y[:index] == label) for index, label in enumerate(person.y)])
        return person.select(np.lexsort((person.y, place // 20)))

    def build(cohort: Trials) -> dict[str, Decode]:
        ours = MultitaskDecoder().fit(cohort)
        return {"learning": online(ours, True), "recentring alone": online(ours, False)}

    for title, people in tasks(trials):
        show(f"{title}, blocks of 20", scores([(cohort, blocked(person)) for cohort, person in people], build))
        found = scores(people, build)
        weakest = np.argsort(np.mean(list(found.values()), axis=0))[:3]  # by both methods, to favour neither
        show(f"{title}, the three people nearest chance", {key: row[weakest] for key, row in found.items()})


def swapped_sides(trials: Trials) -> None:
    """The person's left is the cohort's right. The trials after the first eight, which are labelled, are scored."""
    people = trials.select(np.isin(trials.y, HANDS)).by_subject().values()
    for names in (trials.ch_names, EIGHT_CHANNELS):
        decode = online(public_cohort(names), True, 8)
        swapped = [replace(person, y=np.where(person.y == HANDS[0], *HANDS[::-1])) for person in people]
        print(f"{len(names)} channels: {100 * np.mean([(decode(each) == each.y)[8:] for each in swapped]):.1f}")


def montages(trials: Trials) -> None:
    people = list(trials.select(np.isin(trials.y, HANDS)).by_subject().values())
    models = {
        "fitted for 8": public_cohort(EIGHT_CHANNELS),
        "8 selected from 64": public_cohort().select_channels(EIGHT_CHANNELS),
    }
    decoders = {name: online(model, True) for name, model in models.items()}
    show("left/right", scores([(trials, person) for person in people], lambda _: decoders))


PARTS = {"labels": first_labels, "swapped": swapped_sides, "orders": awkward_cases, "montages": montages}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("iv2a", help="an .npz of IV-2a's covariances")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}, unequal (default: all)")
    parser.add_argument("--session", default="1test")
    args = parser.parse_args()
    everything = load_trials(args.iv2a)
    trials, other = (everything.select((everything.session == args.session) == wanted) for wanted in (True, False))
    parts = PARTS | {"unequal": partial(unequal_classes, earlier=other)}
    for part in args.parts or parts:
        parts[part](trials)


if __name__ == "__main__":
    warnings.simplefilter("ignore", SignalWarning)
    with threadpool_limits(1):
        main()
