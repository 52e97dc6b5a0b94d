"""What each mechanism earns: `python benchmarks/ablation.py IV2A.npz HAND_OR_REST [MECHANISM ...]`.

Each is switched off in turn, in the uses where it can act, and the points lost are printed. The data are those of
no_calibration.py, with IV-2a's first session: all are development trials.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from unittest.mock import patch

import numpy as np
from no_calibration import (
    Pairs,
    hits,
    in_session,
    read,
    session_accuracy,
    skewed_accuracy,
    with_cohorts,
    without_pauses,
)
from threadpoolctl import threadpool_limits

from bci_mtml.decoder.model import Hyperparameters
from bci_mtml.decoder.recentring import components_of


def calibrated(pairs: Pairs) -> float:
    """On the first two runs or the last two, and tested on the others."""
    found = []
    for decoder, trials in pairs:
        runs = list(dict.fromkeys(trials.run))
        for train in (np.isin(trials.run, runs[:2]), np.isin(trials.run, runs[-2:])):
            model, test = decoder.calibrate(trials.select(train)), trials.select(~train)
            found.append(hits(model.predict_proba(test.without_labels()), test).mean())
    return float(np.mean(found))


def swapped(pairs: Pairs) -> float:
    """The two classes change names. The trials after the first eight, which are labelled, are scored."""
    turned = [(d, replace(trials, y=np.where(trials.y == d.classes_[0], *d.classes_[::-1]))) for d, trials in pairs]
    return float(np.mean([hits(in_session(decoder, trials, 8), trials)[8:].mean() for decoder, trials in turned]))


USES: dict[str, Callable[[Pairs], float]] = {
    "no labels": session_accuracy,
    "16 labels": partial(session_accuracy, labels=16),
    "calibrated": calibrated,
    "one class at 80%": lambda pairs: skewed_accuracy(pairs)[0],
    "swapped": swapped,
}
# The uses, and the constants that switch it off. Those that have none are switched off in `without`.
MECHANISMS: dict[str, tuple[list[str], dict[str, float]]] = {
    "votes": (["16 labels", "calibrated"], {}),
    "trust": (["calibrated"], {"source_weight_spread": 1e-3}),
    "turning": (["16 labels", "calibrated", "swapped"], {"common_weight_spread": 1e-3, "session_common_spread": 1e-3}),
    "run-offsets": (["calibrated"], {"run_offset": 0}),
    "label-ramp": (["16 labels", "swapped"], {"trusted_labels": 0}),
    "shift": (["no labels", "one class at 80%"], {"imbalance_prior": 0}),
    "pauses": (["no labels", "one class at 80%"], {}),
    "components": (["no labels", "calibrated"], {}),
    "self-training": (["no labels", "16 labels"], {"self_training_trials": 10**9}),
}


def without(mechanism: str, fit: Callable[..., Pairs]) -> Pairs:
    if mechanism == "votes":
        return fit(share_head=False)
    if mechanism == "pauses":
        return without_pauses(fit())
    if mechanism == "components":
        with patch("bci_mtml.decoder.fitting.components_of", lambda block, _: components_of(block, block.shape[-1])):
            return fit()
    with patch("bci_mtml.decoder.fitting.Hyperparameters", partial(Hyperparameters, **MECHANISMS[mechanism][1])):
        return fit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("iv2a", help="an .npz of IV-2a's covariances")
    parser.add_argument("hand_or_rest")
    parser.add_argument("mechanisms", nargs="*", help=f"of {', '.join(MECHANISMS)} (default: all)")
    args = parser.parse_args()
    groups = read(args.iv2a, "0train", args.hand_or_rest)
    fits = [partial(with_cohorts, people) for people in groups.values()]

    @cache
    def default(use: str) -> list[float]:
        found = [USES[use](fit()) for fit in fits]
        print(f"accuracy, {use}: {np.round(found, 1)}")
        return found

    print(", ".join(groups))
    for mechanism in args.mechanisms or MECHANISMS:
        lacking = [without(mechanism, fit) for fit in fits]
        for use in MECHANISMS[mechanism][0]:
            lost = np.subtract(default(use), [USES[use](pairs) for pairs in lacking])
            print(f"{mechanism}, {use}: " + " ".join(f"{points:+.1f}" for points in lost), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
