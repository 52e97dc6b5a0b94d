"""What labels and unequal classes do: `python benchmarks/no_calibration.py IV2A.npz HAND_OR_REST [PART ...]`.

HAND_OR_REST is a folder with the EDF files of OpenNeuro's ds003810. PhysioNet 1-8 is read from MNE's data folder.
In a session, each trial is scored in recording order, before anything is learned from it.
"""

import argparse
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from mne.datasets import eegbci
from threadpoolctl import threadpool_limits

from bci_mtml import Cohort, MultitaskDecoder, SignalWarning, public_cohort
from bci_mtml.datasets import UNLABELLED, Preparation, Trials, load_trials
from bci_mtml.datasets.channels import match_channels
from bci_mtml.datasets.formats.repairs import IV_IIA_CHANNELS
from bci_mtml.evaluation.reproductions import EIGHT_CHANNELS, HANDS
from bci_mtml.report.statistics import compare_gaps
from bci_mtml.utils.types import Array

WHOLE = Preparation(window=(0.5, 4))
MEMBERS = range(1, 9)
Pairs = list[tuple[MultitaskDecoder, Trials]]


class Person(NamedTuple):
    trials: Trials
    cohort: tuple[int, ...] = tuple(MEMBERS)

    def on(self, names: Any) -> "Person":
        trials = self.trials.pick(match_channels(names, self.trials.ch_names or (), self.trials.source))
        return self._replace(trials=trials)


def read(iv2a: str, session: str, hand_or_rest: str) -> dict[str, list[Person]]:
    def physionet(subject: int) -> Person:
        files = eegbci.load_data(subject, [4, 8, 12], update_path=False, verbose=False)
        trials = load_trials(list(map(str, files)), events="T1=left_hand,T2=right_hand", preparation=WHOLE)
        one = np.full(len(trials), "me")
        trials = replace(trials, subject=one, session=one, run=(np.arange(len(trials)) // 15).astype(str))
        return Person(trials, tuple(other for other in MEMBERS if other != subject)).on(IV_IIA_CHANNELS)

    hands = load_trials(iv2a, sessions=[session], classes=HANDS)
    grasps = load_trials(hand_or_rest, events="OVTK_GDF_Right=right_hand,OVTK_GDF_Tongue=rest", preparation=WHOLE)
    return {
        "IV-2a": [Person(trials) for trials in hands.by_subject().values()],
        "PhysioNet": [physionet(subject) for subject in MEMBERS],
        "hand or rest": [Person(trials) for trials in grasps.by_subject().values()],
    }


def with_cohorts(people: list[Person], **parameters: Any) -> Pairs:
    def start(trials: Trials, members: tuple[int, ...]) -> MultitaskDecoder:
        names, classes = list(trials.ch_names or ()), np.unique(trials.y).tolist()
        if not parameters:
            return public_cohort(names, classes, members, preparation=trials.preparation)
        cohort = Cohort("public", members, preparation=trials.preparation)
        return MultitaskDecoder(cohort=cohort, ch_names=names, classes=classes, **parameters).fit_cohort()

    decoders = {members: start(people[0].trials, members) for members in {person.cohort for person in people}}
    return [(decoders[members], trials) for trials, members in people]


def in_session(decoder: MultitaskDecoder, trials: Trials, labels: int = 0) -> Array:
    shown = np.where(np.arange(len(trials)) < labels, trials.y, UNLABELLED)
    return decoder.start_session(unknown=True, learn=True).classify(trials, adapt=True, y=shown).probabilities


def hits(probabilities: Array, trials: Trials) -> Array:
    return 100.0 * (np.unique(trials.y)[probabilities.argmax(axis=1)] == trials.y)


def session_accuracy(pairs: Pairs, labels: int = 0) -> float:
    return float(np.mean([hits(in_session(decoder, trials, labels), trials).mean() for decoder, trials in pairs]))


def skewed_accuracy(pairs: Pairs, draws: int = 1) -> Array:
    """Plain and balanced, when each class in turn has 80% of the trials."""
    rng = np.random.default_rng(0)
    found = []
    for decoder, trials in pairs:
        for common in draws * list(decoder.classes_):
            rows = np.flatnonzero(trials.y == common)
            rare = rng.choice(np.flatnonzero(trials.y != common), round(len(rows) / 4), replace=False)
            part = trials.select(np.sort(np.r_[rows, rare]))
            right = hits(in_session(decoder, part), part)
            found.append([right.mean(), np.mean([right[part.y == name].mean() for name in decoder.classes_])])
    return np.mean(found, axis=0)


def without_pauses(pairs: Pairs) -> Pairs:
    return [(decoder, replace(trials, pauses=None)) for decoder, trials in pairs]


def first_labels(name: str, pairs: Pairs) -> str:
    none = session_accuracy(pairs)
    return f"{none:.1f}; " + ", ".join(f"{n}: {session_accuracy(pairs, n) - none:+.1f}" for n in (4, 8, 16, 32))


def unequal_classes(name: str, pairs: Pairs) -> str:
    def line(pairs: Pairs) -> str:
        plain, balanced = skewed_accuracy(pairs, draws=2) - (equal := session_accuracy(pairs))
        return f"{equal:.1f}, at 80% {plain:+.1f}, balanced {balanced:+.1f}"

    paused = "" if pairs[0][1].pauses is None else f"; with pauses {line(pairs)}"
    return f"without pauses {line(without_pauses(pairs))}{paused}"


def cohort_against_none(name: str, pairs: Pairs) -> str:
    """A person trains on a stretch of trials, in three places, and is tested on the rest."""

    def accuracies(decoder: MultitaskDecoder, trials: Trials, size: int, start: int) -> list[float]:
        train = (np.arange(len(trials)) - start * len(trials) // 3) % len(trials) < size
        models = decoder.calibrate(trials.select(train)), MultitaskDecoder().fit(trials.select(train))
        test = trials.select(~train)
        return [hits(model.predict_proba(test.without_labels()), test).mean() for model in models]

    lines = []
    for size in (20, 40, 110) if name == "hand or rest" else ():
        ours, alone = np.mean([[accuracies(*pair, size, start) for start in range(3)] for pair in pairs], axis=1).T
        low, high = compare_gaps("cohort", "none", ours - alone).interval
        lines.append(f"{size} trials: {ours.mean():.1f} against {alone.mean():.1f} ({low:+.1f}, {high:+.1f})")
    return "; ".join(lines)


def overconfidence(name: str, pairs: Pairs) -> str:
    """Mean confidence less accuracy after 20 labels, for the third of people with the lowest accuracy."""
    found: dict[str, list[tuple[float, float]]] = {"session": [], "calibrate": []}
    for decoder, trials in pairs:
        later = trials.select(np.arange(20, len(trials)))
        calibrated = decoder.calibrate(trials.select(np.arange(20))).predict_proba(later.without_labels())
        for rows, probabilities in zip(found.values(), (in_session(decoder, trials, 20)[20:], calibrated), strict=True):
            rows.append((hits(probabilities, later).mean(), 100 * probabilities.max(axis=1).mean()))
    third = round(len(pairs) / 3)
    return ", ".join(f"{way} {np.diff(sorted(rows)[:third]).mean():+.1f}" for way, rows in found.items())


PARTS = {
    "labels": first_labels,
    "unequal": unequal_classes,
    "cohort": cohort_against_none,
    "confidence": overconfidence,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("iv2a", help="an .npz of IV-2a's covariances")
    parser.add_argument("hand_or_rest")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--session", default="1test")
    args = parser.parse_args()
    groups = read(args.iv2a, args.session, args.hand_or_rest)
    for name in ("IV-2a", "PhysioNet"):
        groups[f"{name}, 8 channels"] = [person.on(EIGHT_CHANNELS) for person in groups[name]]
    for name, people in groups.items():
        pairs = with_cohorts(people)
        for part in args.parts or PARTS:
            if line := PARTS[part](name, pairs):
                print(f"{name}, {part}: {line}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", SignalWarning)
    with threadpool_limits(1):
        main()
