"""The decoder's speed and memory, as ratios within one run: `python benchmarks/decoder.py IV2A.npz [PART ...]`.

Everything runs on one thread. `scaling`, `long`, `day`, `cohort` and `channels` use simulated data.
"""

import argparse
import pickle
import resource
import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits

from bci_mtml import MultitaskDecoder, SignalWarning
from bci_mtml.datasets import UNLABELLED, load_trials
from bci_mtml.decoder.classifier import ClassifierSession
from bci_mtml.evaluation.baselines.tangent import WeightedTransfer
from bci_mtml.evaluation.protocols import random_splits, rows_by_subject
from bci_mtml.utils.types import Array


def seconds(*works: Callable[[], object], repeats: int = 9) -> Array:
    """The median processor time of each, taken in turns so that they share the machine's moods."""
    times = np.empty((repeats, len(works)))
    for repeat, index in np.ndindex(times.shape):
        start = time.process_time()
        works[index]()
        times[repeat, index] = time.process_time() - start
    return np.median(times, axis=0)


def fit(source: str) -> None:
    trials = load_trials(source, whole_trial=False)
    train = list(next(random_splits(trials, 0.1, 1, 0)).train.values())
    cohort = trials.select(np.concatenate(train))

    def peer() -> None:
        model = WeightedTransfer().fit(cohort)
        for subject in model.subjects_:
            model.start_session(subject)

    ours, theirs = seconds(lambda: MultitaskDecoder().fit(cohort), peer)
    print(f"fit at ratio 0.1: {ours:.3f} s, ts-lr-transfer {theirs:.3f} s: {ours / theirs:.2f} times its time")


def calibrate(source: str) -> None:
    trials = load_trials(source, whole_trial=False)
    trials = trials.select(trials.session == trials.session[0])
    new, *others = rows_by_subject(trials).values()
    cohort = trials.select(np.concatenate(others))
    person = trials.select(new[:48])
    decoder = MultitaskDecoder().fit(cohort)
    kept = WeightedTransfer().fit(cohort)

    ours, head, whole = seconds(
        lambda: decoder.calibrate(person),
        lambda: kept.calibrate(person).start_session(),
        lambda: WeightedTransfer().fit(cohort).calibrate(person).start_session(),
    )
    print(
        f"calibrate on 48 trials: {1000 * ours:.0f} ms; {whole / ours:.1f} times faster than refitting "
        f"ts-lr-transfer, and {head / ours:.1f} times if that keeps the sources' logarithms"
    )


def simulated(subjects: int, trials: int, channels: int) -> tuple[Array, Array, Array]:
    rng = np.random.default_rng(0)
    y = np.arange(trials) % 4
    X = np.empty((subjects, trials, channels, channels))
    for subject_trials in X:
        mixing = np.eye(channels) + 0.3 * rng.normal(size=(channels, channels)) / np.sqrt(channels)
        signals = mixing @ (rng.normal(size=(trials, channels, 320)) * (1 - 0.2 * np.eye(channels)[y, :, None]))
        subject_trials[:] = signals @ signals.mT / 320
    return X.reshape(-1, channels, channels), np.tile(y, subjects), np.repeat(range(subjects), trials)


def scaling(_: str) -> None:
    small = simulated(9, 57, 22)
    large = simulated(90, 57, 22)
    peaks = []
    times = seconds(lambda: MultitaskDecoder().fit(*small), lambda: MultitaskDecoder().fit(*large), repeats=5)
    for data in (small, large):
        tracemalloc.start()
        MultitaskDecoder().fit(*data)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    print(f"9 to 90 simulated subjects: {times[1] / times[0]:.1f} times the time, {peaks[1] / peaks[0]:.1f} the memory")


def long_recording(_: str) -> None:
    short, long = simulated(1, 300, 22), simulated(1, 3000, 22)
    times = seconds(lambda: MultitaskDecoder().fit(*short), lambda: MultitaskDecoder().fit(*long), repeats=5)
    print(f"300 to 3,000 simulated trials of one subject: {times[1] / times[0]:.1f} times the time")


def learning(source: str) -> None:
    trials = load_trials(source, whole_trial=False)
    trials = trials.select(trials.session == trials.session[0])
    new, *others = rows_by_subject(trials).values()
    decoder = MultitaskDecoder().fit(trials.select(np.concatenate(others)))
    person = trials.select(new)
    for title, y in (("no labels", np.full(len(new), UNLABELLED)), ("labels", person.y)):
        session = decoder.start_session(learn=True)
        later = iter(range(200, len(new)))
        session.classify(person.X[:200], adapt=True, y=y[:200])

        def eight_trials(session: ClassifierSession = session, later: Iterator[int] = later, y: Array = y) -> None:
            for row in islice(later, 8):  # so that the refits, which not every trial brings, are counted
                session.classify(person.X[[row]], adapt=True, y=y[[row]])

        eight, whole = seconds(eight_trials, partial(decoder.calibrate, person.X[:200], y[:200]), repeats=5)
        print(f"a trial after 200, {title}: {125 * eight:.1f} ms, {8 * whole / eight:.1f} times faster than calibrate")


def day(_: str) -> None:
    session = MultitaskDecoder().fit(*simulated(4, 100, 22)).start_session(learn=True)
    sizes = []
    for X in [simulated(1, 1000, 22)[0]] * 10:
        session.predict(X, adapt=True)
        sizes.append(len(pickle.dumps(session)))
    print(f"after 10,000 simulated trials: {sizes[-1] / 1e6:.1f} MB, {sizes[-1] / sizes[0]:.2f} times that after 1,000")


def peak_of(subjects: int, trials: int, channels: int) -> None:
    data = simulated(subjects, trials, channels)
    (spent,) = seconds(lambda: MultitaskDecoder().fit(*data), repeats=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{subjects} x {trials} x {channels} channels, simulated: {spent:.0f} s, process peak {peak:.2f} GB")


PARTS: dict[str, Callable[[str], None]] = {
    "fit": fit,
    "calibrate": calibrate,
    "scaling": scaling,
    "long": long_recording,
    "learning": learning,
    "day": day,
    "cohort": lambda _: peak_of(109, 90, 64),
    "channels": lambda _: peak_of(5, 60, 256),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("iv2a", help="an .npz of IV-2a's covariances")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    args = parser.parse_args()
    if len(args.parts) == 1:
        with threadpool_limits(1):
            PARTS[args.parts[0]](args.iv2a)
        return
    for part in args.parts or PARTS:  # a process each, so that each peak is its own
        subprocess.run([sys.executable, __file__, args.iv2a, part], check=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", SignalWarning)
    main()
