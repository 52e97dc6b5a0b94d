"""Small simulated studies, with two sessions of two runs, and a cap for each run."""

from dataclasses import replace

import numpy as np

from bci_mtml.datasets import Trials
from tests.cohorts import CHANNELS, covariances, simulate


def study(seed=0, subjects=3, source="study", names=None, sessions=2, effect=0.4, channels=5):
    X, y, who = simulate(seed, subjects, trials=24 * sessions, samples=60, channels=channels, effect=effect)
    place = np.arange(len(y)) % (24 * sessions)
    run = (place // 12 % 2).astype(str)
    return Trials.of(
        X,
        "epochs",
        source,
        y=y,
        subject=np.array(names or list(map(str, range(subjects))))[who],
        session=np.char.add("day", (place // 24 + 1).astype(str)),
        run=run,
        ch_names=CHANNELS[:channels],
        sfreq=100,
        conditions={"cap": np.where(run == "0", "wet", "dry")},
    )


def as_covariances(trials):
    return replace(trials, X=covariances(trials.X), kind="covariances")
