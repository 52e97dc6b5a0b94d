"""Decoding with no calibration: `python benchmarks/no_calibration.py IV2A.npz [PART ...] [--session 0train]`.

Each trial of one IV-2a session is scored in recording order, before anything is learned from it. PhysioNet 1-8 is
read from MNE's data folder.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from bci_mtml import MultitaskDecoder, ReferenceDecoder, SignalWarning, public_cohort
from bci_mtml.baselines.logistic import PooledLogistic
from bci_mtml.core.spd import to_vectors
from bci_mtml.core.types import Array
from bci_mtml.data.trials import UNLABELLED
from bci_mtml.datasets import Trials, load_trials
from bci_mtml.estimators.public import public_trials
from bci_mtml.evaluation.protocols import new_subject_splits
from bci_mtml.evaluation.statistics import compare_gaps
from bci_mtml.preprocessing.covariances import positive_definite
from bci_mtml.preprocessing.features import Features
from bci_mtml.preprocessing.recentring import Centre, RunningCentre

HANDS = ["left_hand", "right_hand"]
EIGHT = ["FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz"]
Decode = Callable[[Trials], Array]


def online(model: MultitaskDecoder | ReferenceDecoder, learn: bool, labels: int = 0) -> Decode:
    def decode(own: Trials) -> Array:
        shown = np.where(np.arange(len(own)) < labels, own.y, UNLABELLED)
        return model.classes_[model.start_session(unknown=True, learn=learn).classify(own, adapt=True, y=shown).chosen]

    return decode


def self_labelled(head: LogisticRegression, vectors: Array) -> Array:
    odds = head.predict_proba(vectors)
    return head.classes_[(odds / odds.mean(axis=0)).argmax(axis=1)]


def pooled_peer(cohort: Trials) -> tuple[list[Features], Array, Array, PooledLogistic]:
    members = [Features(own) for own in cohort.by_subject().values()]
    X, y = (np.concatenate([getattr(own, name) for own in members]) for name in ("tangent", "y"))
    return members, X, y, PooledLogistic().fit(X, y, np.concatenate([own.trials.subject for own in members]))


def self_trained_peer(cohort: Trials) -> Decode:
    """`ts-lr-pooled`, refitted every 8 trials from the 24th with its own balanced guesses as labels.

    Weighing a guess 4 or 16 times a cohort's trial did no better on IV-2a's first session.
    """
    members, X, y, first = pooled_peer(cohort)
    start = Centre.converged(np.stack([own.centre.mean for own in members]))

    def decode(own: Trials) -> Array:
        covariances = positive_definite(replace(own, average_reference=cohort.average_reference))
        running, head, guesses = RunningCentre.starting_at(start, 100, False), first.regression_, []
        for count, covariance in enumerate(covariances):
            if count >= 24 and count % 8 == 0:
                seen = to_vectors(running.centre.logs(covariances[:count]))
                head = first.best_estimator_.fit(np.r_[X, seen], np.r_[y, self_labelled(head, seen)])
            guesses.append(head.predict(to_vectors(running.centre.logs(covariance[None])))[0])
            running = running.follow(covariance)[1]
        return np.array(guesses)

    return decode


def tasks(trials: Trials) -> Iterator[tuple[str, list[tuple[Trials, Trials]]]]:
    """Each task's people, with the cohort for each."""
    for title, names, classes in (
        ("left/right, 22 channels", trials.ch_names, HANDS),
        ("left/right, 8 channels", EIGHT, HANDS),
        ("left/right/feet", trials.ch_names, [*HANDS, "feet"]),
    ):
        picked = trials.select(np.isin(trials.y, classes)).pick([trials.ch_names.index(name) for name in names])
        cohort = public_trials(names, classes)
        yield title, [(cohort, own) for own in picked.by_subject().values()]
    yield "four classes, the others as cohort", leaving_out(trials)


def leaving_out(trials: Trials) -> list[tuple[Trials, Trials]]:
    return [(trials.select(trials.subject != name), own) for name, own in trials.by_subject().items()]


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


def against_peers(trials: Trials) -> None:
    def build(cohort: Trials) -> dict[str, Decode]:
        ours = MultitaskDecoder().fit(cohort)
        return {
            "learning": online(ours, True),
            "recentring alone": online(ours, False),
            "learning, no metric": online(MultitaskDecoder(share_metric=False).fit(cohort), True),
            "ts-lr-pooled": online(ReferenceDecoder("ts-lr-pooled").fit(cohort), False),
            "mdwm": online(ReferenceDecoder("mdwm").fit(cohort), False),
            "csp": online(ReferenceDecoder("csp").fit(cohort), False),
            "ts-lr-pooled, self-trained": self_trained_peer(cohort),
        }

    for title, people in tasks(trials):
        show(title, scores(people, build))
    hands = load_trials("PhysionetMI", subjects=range(1, 9), classes=HANDS)
    show("PhysioNet left/right, the others as cohort", scores(leaving_out(hands), build))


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
    models = {"fitted for 8": public_cohort(EIGHT), "8 selected from 64": public_cohort().select_channels(EIGHT)}
    decoders = {name: online(model, True) for name, model in models.items()}
    show("left/right", scores([(trials, own) for own in people], lambda _: decoders))


def unlabelled_calibration(trials: Trials) -> None:
    """`new-subject` with 48 unlabelled trials, where `evaluate`'s peers only recentre: here one self-trains too."""
    found = []
    for split in new_subject_splits(trials, [0, 96], 48):  # 96, so that the published row's trials are scored
        if split.size:
            continue
        cohort = trials.select(trials.subject != split.target_subject)
        seen = replace(trials.select(split.unlabelled), y=np.full(len(split.unlabelled), UNLABELLED))
        later = trials.select(split.test[split.target_subject])
        ours = MultitaskDecoder().fit(cohort).calibrate(seen)

        _, X, y, first = pooled_peer(cohort)
        features = Features(seen)
        labels = self_labelled(first.regression_, features.tangent)
        head = first.best_estimator_.fit(np.r_[X, features.tangent], np.r_[y, labels])
        vectors = Features(later, features.centre).tangent
        found.append(
            [ours.score(later, later.y), first.regression_.score(vectors, later.y), head.score(vectors, later.y)]
        )
    names = "mtml", "ts-lr-pooled", "ts-lr-pooled, self-trained"
    show("48 unlabelled trials", dict(zip(names, 100 * np.transpose(found), strict=True)))


PARTS = {
    "peers": against_peers,
    "labels": first_labels,
    "orders": awkward_orders,
    "montages": montages,
    "unlabelled": unlabelled_calibration,
}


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
