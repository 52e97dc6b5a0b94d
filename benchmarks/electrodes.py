"""Which electrode positions serve best: `python benchmarks/electrodes.py IV2A.npz`.

The public cohort tells the imagined left hand from the right with no label, on 0.5-2.5 s after the cue. Each trial is
scored in recording order, and the centre then follows it. The best positions for each count are chosen on IV-2a's first
session. Its second session checks that choice. So does PhysioNet 1-8, with each person left out of the cohort, which
has the headsets' positions too.
"""

import argparse
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from bci_mtml import SignalWarning, public_cohort
from bci_mtml.datasets import load_trials
from bci_mtml.datasets.trials import Trials
from bci_mtml.evaluation.reproductions import HANDS
from bci_mtml.report.statistics import compare_gaps
from bci_mtml.utils.types import Array

PEOPLE = range(1, 9)
MONTAGES = {
    "3, C3 Cz C4": "C3 Cz C4",
    "3, with Pz": "C3 C4 Pz",
    "3, with FCz": "C3 C4 FCz",
    "3, parietal": "CP3 Cz CP4",
    "4, FC and CP": "FC3 FC4 CP3 CP4",
    "4, C and FC": "FC3 FC4 C3 C4",
    "4, C and CP": "C3 C4 CP3 CP4",
    "4, with Cz and Pz": "C3 Cz C4 Pz",
    "8, two columns, Cz and Pz": "FC3 FC4 C3 Cz C4 CP3 CP4 Pz",
    "8, two columns, C1 and C2": "FC3 FC4 C3 C1 C2 C4 CP3 CP4",
    "8, two columns, C5 and C6": "FC3 FC4 C5 C3 C4 C6 CP3 CP4",
    "8, the motor strip": "C5 C3 C1 Cz C2 C4 C6 CPz",
    "8, Cyton's default": "Fp1 Fp2 C3 C4 P7 P8 O1 O2",
    "8, Unicorn": "Fz C3 Cz C4 Pz PO7 Oz PO8",
    "8, Crown": "CP3 C3 F5 PO3 PO4 F6 C4 CP4",
    "8, a 10-20 cap": "F3 F4 C3 Cz C4 P3 Pz P4",
    "14, Emotiv EPOC": "AF3 F7 F3 FC5 T7 P7 O1 O2 P8 T8 FC6 F4 F8 AF4",
    "16, three rows": "FC3 FC1 FC2 FC4 C5 C3 C1 Cz C2 C4 C6 CP3 CP1 CP2 CP4 Pz",
    "16, with the midline": "Fz FC3 FCz FC4 C5 C3 C1 Cz C2 C4 C6 CP3 CPz CP4 Pz POz",
    "16, further back": "FC3 FCz FC4 C5 C3 C1 C2 C4 C6 CP3 CP1 CP2 CP4 P1 P2 POz",
    "16, Daisy's default": "Fp1 Fp2 C3 C4 P7 P8 O1 O2 F7 F8 F3 F4 T7 T8 P3 P4",
}


def accuracies(trials: Trials, names: list[str], is_cohort: bool = False) -> Array:
    """One for each person, in percent. On few channels the cohort cannot recognise its people, so it is told."""
    found = []
    for name, person in trials.pick([(trials.ch_names or ()).index(name) for name in names]).by_subject().items():
        others = [number for number in PEOPLE if not (is_cohort and str(number) == name)]
        session = public_cohort(names, subjects=others).start_session(unknown=True)
        found.append(100 * np.mean(session.predict(person, adapt=True) == person.y))
    return np.array(found)


def against(chosen: str, title: str, scores: dict[str, Array]) -> str:
    if title == chosen:
        return f"{scores[title].mean():.1f}, chosen"
    gap = compare_gaps(title, chosen, scores[title] - scores[chosen])
    return "{:.1f}, {:+.1f} [{:+.1f}, {:+.1f}]".format(scores[title].mean(), gap.difference, *gap.interval)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("iv2a", help="an .npz of IV-2a's covariances")
    path = parser.parse_args().iv2a
    first_day, second_day = (load_trials(path, sessions=session, classes=HANDS) for session in ("0train", "1test"))
    physionet = load_trials("PhysionetMI", subjects=PEOPLE, classes=HANDS, whole_trial=False)
    montages = {title: text.split() for title, text in MONTAGES.items()}
    candidates = {title: names for title, names in montages.items() if set(names) <= set(first_day.ch_names or ())}
    for_choice = {title: accuracies(first_day, names).mean() for title, names in candidates.items()}
    scores = [
        {title: accuracies(second_day, names) for title, names in candidates.items()},
        {title: accuracies(physionet, names, is_cohort=True) for title, names in montages.items()},
    ]
    print("montage | positions | IV-2a, day 1 | IV-2a, day 2 | PhysioNet, each against the choice [95% interval]")
    for title, names in montages.items():
        rivals = [other for other in candidates if len(montages[other]) >= len(names)]
        chosen = min(rivals, key=lambda other: (len(montages[other]), -for_choice[other]))
        cells = [f"{for_choice[title]:.1f}" if title in candidates else ""]
        cells += [against(chosen, title, found) if title in found else "" for found in scores]
        print(" | ".join([title, " ".join(names), *cells]))


if __name__ == "__main__":
    warnings.simplefilter("ignore", SignalWarning)
    with threadpool_limits(1):
        main()
