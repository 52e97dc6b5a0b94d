"""
Decode a stream, and lose an electrode
======================================

`OnlineDecoder` takes raw signal in chunks, as an amplifier sends it, and decides eight times a second. Here a
recording stands in for the amplifier, so nobody saw the decisions and adapted to them.

**Data.** `EEG Motor Movement/Imagery <https://physionet.org/content/eegmmidb/1.0.0/>`_, subjects 1-8, by Schalk,
McFarland, Hinterberger, Birbaumer and Wolpaw (2004), from PhysioNet (Goldberger et al. 2000), under ODC-By 1.0.
The first run downloads about 130 MB to MNE's data folder.
"""

# %%
# Prepare a model and a signal
# ----------------------------
# A stream can only be filtered forwards in time, so we prepare the cohort with the same causal filter. Subject 7 is the
# easiest of the eight, and we keep them out of the cohort.

from collections import Counter

import matplotlib.pyplot as plt
import mne
import numpy as np
from mne.datasets import eegbci

from bci_mtml import public_cohort
from bci_mtml.datasets import Preparation
from bci_mtml.online import OnlineDecoder

mne.set_log_level("error")
headset = ["FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz"]
hands = {"T1": "left_hand", "T2": "right_hand"}

cohort = public_cohort(headset, subjects=[1, 2, 3, 4, 5, 6, 8], preparation=Preparation(causal=True))
raw = mne.io.read_raw_edf(eegbci.load_data(7, 4, update_path=False)[0], preload=True).crop(tmax=124)
eegbci.standardize(raw)
signal = raw.get_data(headset)
rate = raw.info["sfreq"]
cues = [(hands[cue["description"]], cue["onset"]) for cue in raw.annotations if cue["description"] in hands]

# %%
# Push the signal
# ---------------
# `push` returns the decisions that have become due. `cue` marks a trial, which is scored once its window has arrived,
# and only then learned from. Cues are optional.


def replay(signal):
    online = OnlineDecoder(cohort, ch_names=headset, sfreq=rate)
    for label, onset in cues:
        online.cue(label, onset)
    chunks = np.array_split(signal, signal.shape[1] // 16, axis=1)  # a tenth of a second each
    decisions = [decision for chunk in chunks for decision in online.push(chunk)]
    trials = online.take_trials()
    print(f"{sum(trial.predicted == trial.label for trial in trials)} of {len(trials)} cued trials are right")
    return decisions


def plot(decisions):
    _, axes = plt.subplots(figsize=(9, 3.2), layout="constrained")
    for label, onset in cues:
        axes.axvspan(onset, onset + 4.1, color="C0" if label == "left_hand" else "C1", alpha=0.2, linewidth=0)
    times = [decision.time for decision in decisions]
    axes.plot(times, [decision.probabilities[1] for decision in decisions], color="black", linewidth=1)
    axes.axhline(0.5, color="grey", linewidth=0.8)
    axes.set(xlabel="seconds (blue: left-hand cue; orange: right)", ylabel="probability of right_hand", ylim=(0, 1))
    return axes


decisions = replay(signal)
print(Counter(decision.status for decision in decisions))
plot(decisions)

# %%
# Each decision looks back two seconds, so the curve trails the cues. A decision is `unsure` while no class has a
# probability of 0.6. This model has no class for rest, so it also answers between the cues. :doc:`/online` says how to
# get commands that stay silent at rest.
#
# An electrode comes loose
# ------------------------
# We silence CP4 from the 60th second to the 90th. The decoder names it, and goes on with the other seven. The red marks
# show when it did without CP4.

broken = signal.copy()
broken[headset.index("CP4"), int(60 * rate) : int(90 * rate)] = 0

decisions = replay(broken)
troubled = [decision for decision in decisions if decision.troubles]
print(f"From {troubled[0].time:.1f} to {troubled[-1].time:.1f} s: {troubled[-1].troubles}")
plot(decisions).plot([decision.time for decision in troubled], np.full(len(troubled), 0.02), "|", color="red")
plt.show()

# %%
# At the end of a real session, `online.personal_model().save("me.bci")` keeps the cued trials. The next session can
# then start where this one ended.
