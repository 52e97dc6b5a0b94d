"""A methods paragraph to paste into a paper. What a run did not record is left out, and never assumed."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple

from bci_mtml import __version__
from bci_mtml.datasets.preparation import FILTER_ORDER
from bci_mtml.datasets.trials import Trials, in_order
from bci_mtml.report import wording
from bci_mtml.report.wording import count

if TYPE_CHECKING:
    from bci_mtml.decoder.covariances import FeatureSpec
    from bci_mtml.report.results import Scores

PUBLIC = "PhysioNet's EEG Motor Movement/Imagery Dataset (Schalk et al. 2004; Goldberger et al. 2000)"
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "pyriemann", "mne", "moabb", "pandas")
_REFERENCES = {
    "Goldberger et al. 2000": "Goldberger et al. (2000). PhysioBank, PhysioToolkit, and PhysioNet. Circulation "
    "101(23), e215-e220.",
    "Schalk et al. 2004": "Schalk, McFarland, Hinterberger, Birbaumer and Wolpaw (2004). BCI2000: a general-purpose "
    "brain-computer interface (BCI) system. IEEE Transactions on Biomedical Engineering 51(6), 1034-1043.",
    "Wolpaw et al. 2002": "Wolpaw, Birbaumer, McFarland, Pfurtscheller and Vaughan (2002). Brain-computer interfaces "
    "for communication and control. Clinical Neurophysiology 113(6), 767-791.",
}
_PROTOCOLS = {
    "random-split": "Each subject's trials were split at random into training and test sets.",
    "by-run": "Training and test trials came from different runs.",
    "new-subject": "Each subject in turn was new to the methods, and was tested after a calibration.",
    "cross-session": "Training and test trials came from different sessions, and nothing adapted to a test session.",
    "cross-session-transductive": "Training and test trials came from different sessions. Methods that can adapt "
    "did so causally, on the test trials without their labels.",
    "online-transductive": "Each session was replayed, and each trial was scored before a method could learn from it.",
} | {name: told for name, (_, told) in wording.HELD_OUT.items()}


class CohortUsed(NamedTuple):
    members: Trials
    public: bool
    tested_members: list[str]  # the subjects who are in it too
    methods: list[str]


class Used(NamedTuple):
    """What the methods were given. It is no part of the settings, which a resumed folder has to match."""

    features: dict[str, tuple["FeatureSpec", int]]  # of each of our decoders, with its number of channels
    cohorts: list[CohortUsed]


def installed_versions() -> dict[str, list[str]]:
    libraries = {name: [metadata.version(name)] for name in _LIBRARIES}
    return {"bci-mtml": [__version__], "python": [platform.python_version()], **libraries}


def methods_text(paragraphs: Iterable[Iterable[str]], versions: Mapping[str, Sequence[str]]) -> str:
    """A paragraph of sentences for each data set, then the software, then the works that they cite."""
    software = ", ".join(f"{name} {' and '.join(used)}" for name, used in versions.items())
    texts = [wording.printable(" ".join(filter(None, sentences))) for sentences in paragraphs]
    texts[-1] += f" The software was {software}."
    cited = [work for name, work in _REFERENCES.items() if any(name in text for text in texts)]
    return "\n\n".join([*texts, *["References"] * bool(cited), *cited]) + "\n"


def on_data(name: str, records: Sequence[Trials]) -> list[str]:
    """`records` differ in their channels at most."""
    first, trials = records[0], Trials.joined([record.without_signal() for record in records])
    caps = dict.fromkeys(
        count(one.X.shape[1], "channel") + (f" ({', '.join(one.ch_names)})" if one.ch_names else "") for one in records
    )
    told = [
        f"The {'simulated ' * first.simulated}data, {name}, held {count(len(trials), 'trial')} of "
        f"{count(len(set(trials.subject)), 'subject')}, on {' or '.join(caps)}"
        + (f", at {first.sfreq:g} Hz." if first.sfreq else ".")
    ]
    if not (made := first.preparation):
        band = f", filtered to {_hertz([first.band])}" if first.band else ""
        return [*told, f"The trials came as ready-made {first.kind}{band}, and their window was not recorded."]
    return [
        *told,
        f"The signal was filtered to {_hertz([made.band])} by a Butterworth band-pass of order {FILTER_ORDER}, run "
        f"{'forwards only' if made.causal else 'forwards and backwards'}, and trials were cut from "
        f"{made.window[0]:g} to {made.window[1]:g} s after the cue.",
    ]


def on_features(who: str, features: "FeatureSpec", n_channels: int) -> str:
    views = "in the pass band" + f" and in {_hertz(features.bands)}" * bool(features.bands)
    if features.edges:
        views = f"in the parts of the pass band, split at {', '.join(f'{edge:g}' for edge in features.edges)} Hz"
    views += f", stacked with a copy {features.delay:g} s later" * bool(features.delay)
    return f"{who} used the covariances of {count(n_channels, 'channel')} {views}."


def on_rate(seconds: float | None) -> str:
    told = "The information transfer rate (Wolpaw et al. 2002) is over the cued classes, and is 0 at or below chance."
    if seconds is None:
        return f"{told} It is in bits a trial only, since the time that a trial takes is not known."
    return (
        f"{told} Bits a minute assume {seconds:g} s a trial, from the cue to the window's end. That leaves out the "
        "pauses, so they are an upper bound."
    )


def on_evaluation(
    settings: Mapping[str, Any], sizes: Sequence["Scores"], trials: Trials | None, used: Used | None
) -> list[str]:
    """`trials` and `used` are of this call, which a resumed folder's fingerprint and settings have matched."""
    from bci_mtml.report.statistics import MAX_EXACT_SUBJECTS

    name = PUBLIC if settings["data"] == "PhysionetMI" else wording.data_name(settings)
    name += f" ({settings['by']} {settings['condition']})" if "condition" in settings else ""
    told = on_data(name, [trials]) if trials else [f"The data was {name}."]
    if not sizes:
        return [*told, "No method gave a result."]
    subject = sizes[0].subject
    variants = list(dict.fromkeys(variant for scores in sizes for variant in scores.variants))
    tested = {one for scores in sizes for one in scores.accuracy.index}
    absent = [one for one in in_order(trials.subject) if one not in tested] if trials else []
    told += [
        f"The classes were {', '.join(settings['classes'])}." if subject == "subject" else "",
        f"There is no result for subject {', '.join(absent)}." * bool(absent),
        f"The protocol was {settings['protocol']} ({', '.join(scores.setting for scores in sizes)}; "
        f"{count(max(scores.n_splits for scores in sizes), 'split')}; seed {settings['seed']}).",
        _PROTOCOLS.get(settings["protocol"], "") * (subject == "subject"),
        f"The methods, by their names in bci-mtml, were {', '.join(variants)}.",
    ]
    ran = {method for scores in sizes for method in scores.rows["method"]}
    if any("another revision" in note for note in settings["notes"]):  # today's code may not be what ran
        used = None
        told.append("Some results were computed by an earlier revision of their method.")
    told += [on_features(method, *seen) for method, seen in (used.features if used else {}).items() if method in ran]
    for cohort in used.cohorts if used else ():
        people = count(len(set(cohort.members.subject)), "subject")
        source = wording.data_name({"data": cohort.members.source, "simulated": cohort.members.simulated})
        source = PUBLIC if cohort.public else source
        told.append(f"The cohort for {', '.join(cohort.methods)} was {people} of {source}.")
        if members := cohort.tested_members:
            told.append(f"It holds subject {', '.join(members)} too, each of whom was left out of their own cohort.")
    for scores in sizes:
        told += [f"With {scores.setting}:" * (len(sizes) > 1), *scores.data_given]
    told.append(f"Accuracy was averaged over splits within each {subject}, and then over {subject}s.")
    tests = dict.fromkeys(
        "Wilcoxon's signed-rank test with Holm's correction"
        if len(scores.accuracy) > MAX_EXACT_SUBJECTS
        else "an exact sign-flip test with Westfall and Young's correction"
        for scores in sizes
        if len(scores.variants) > 1 and len(scores.accuracy) > 1
    )
    told.append(f"Methods were compared within {subject}s, two-sided, by {' or '.join(tests)}." * bool(tests))
    return [*told, on_rate(trial_seconds(trials)) * (subject == "subject")]


def trial_seconds(trials: Trials | None) -> float | None:
    """The least that a trial can take. Trials do not keep the times of their cues."""
    return trials.preparation.window[1] if trials and trials.preparation and trials.preparation.window[1] > 0 else None


def _hertz(bands: Iterable[Sequence[float]]) -> str:
    return ", ".join(f"{low:g}-{high:g}" for low, high in bands) + " Hz"
