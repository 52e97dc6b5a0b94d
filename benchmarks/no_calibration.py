"""Labels, orders and montages: `python benchmarks/no_calibration.py IV2A.npz [PART ...] [--session 0train]`.

The tasks are those of `bci-mtml reproduce no-calibration`, which gives the peers. Each trial of one IV-2a session is
scored in recording order, before anything is learned from it. PhysioNet 1-8 is read from MNE's data folder.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from bci_mtml import MultitaskDecoder, SignalWarning, public_cohort
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED
from bci_mtml.datasets import Trials, load_trials
from bci_mtml.evaluation.cohorts import read_cohort
from bci_mtml.evaluation.no_calibration import EIGHT_CHANNELS, HANDS, tasks_of
from bci_mtml.evaluation.statistics import compare_gaps

Decode = Callable[[Trials], Array]


def online(model: MultitaskDecoder, learn: bool, labels: int = 0) -> Decode:
    def decode(own: Trials) -> Array:
        shown = np.where(np.arange(len(own)) < labels, own.y, UNLABELLED)
        return model.classes_[model.start_session(unknown=True, learn=learn).classify(own, adapt=True, y=shown).chosen]

    return decode


def tasks(trials: Trials) -> Iterator[tuple[str, list[tuple[Trials, Trials]]]]:
    """Each task's people, with the cohort for each."""
    for task in tasks_of(trials):
        people, everyone = task.trials.by_subject(), task.trials
        if task.cohort:
            cohort = read_cohort(task.cohort, everyone, {})
            yield task.title, [(cohort, own) for own in people.values()]
        else:
            yield task.title, [(everyone.select(everyone.subject != name), own) for name, own in people.items()]


def scores(people: list[tuple[Trials, Trials]], build: Callable[[Trials], dict[str, Decode]]) -> dict[str, Array]:
    found, built = [], {}
    for cohort, own in people:
        built = {id(cohort): built.get(id(cohort)) or build(cohort)}
        found.append({name: 100 * np.mean(decode(own) == own.y) for name, decode in built[id(cohort)].items()})
    return {name: np.array([own[name] for own in found]) for name in found[0]}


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


def awkward_orders(trials: Trials) -> None:
    def skewed(own: Trials, common: str) -> Trials:
        """The one class has 80% of the trials."""
        rows, rare = np.flatnonzero(own.y == common), np.flatnonzero(own.y != common)
        return own.select(np.sort(np.r_[rows, rng.choice(rare, len(rows) // 4, replace=False)]))

    def blocked(own: Trials) -> Trials:
        place = np.array([np.sum(own.y[:index] == label) for index, label in enumerate(own.y)])
        return own.select(np.lexsort((own.y, place // 20)))

    def build(cohort: Trials) -> dict[str, Decode]:
        ours = MultitaskDecoder().fit(cohort)
        return {"learning": online(ours, True), "recentring alone": online(ours, False)}

    rng = np.random.default_rng(0)
    for title, people in tasks(trials):
        variants = {
            "80:20": lambda own: [skewed(own, name) for name in np.unique(own.y)],
            "blocks of 20": lambda own: [blocked(own)],
        }
        for name, vary in variants.items():
            found = scores([(cohort, varied) for cohort, own in people for varied in vary(own)], build)
            show(f"{title}, {name}", {key: own.reshape(len(people), -1).mean(axis=1) for key, own in found.items()})
        found = scores(people, build)
        weakest = np.argsort(np.mean(list(found.values()), axis=0))[:3]  # by both methods, to favour neither
        show(f"{title}, the three people nearest chance", {key: own[weakest] for key, own in found.items()})


def montages(trials: Trials) -> None:
    people = list(trials.select(np.isin(trials.y, HANDS)).by_subject().values())
    models = {
        "fitted for 8": public_cohort(EIGHT_CHANNELS),
        "8 selected from 64": public_cohort().select_channels(EIGHT_CHANNELS),
    }
    decoders = {name: online(model, True) for name, model in models.items()}
    show("left/right", scores([(trials, own) for own in people], lambda _: decoders))


PARTS = {"labels": first_labels, "orders": awkward_orders, "montages": montages}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("iv2a", help="an .npz of IV-2a's covariances")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--session", default="1test")
    args = parser.parse_args()
    trials = load_trials(args.iv2a, sessions=[args.session])
    for part in args.parts or PARTS:
        PARTS[part](trials)


if __name__ == "__main__":
    warnings.simplefilter("ignore", SignalWarning)
    with threadpool_limits(1):
        main()
