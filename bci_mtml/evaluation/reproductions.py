"""The studies of `reproduce`: the table without labels, the paper's figures and MOABB's within-session table.

The figures are 1 to 3 of the supplement of Wang et al. (2019).
"""

import textwrap
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from bci_mtml.datasets import load_trials
from bci_mtml.datasets.cache import SourceFiles, cached
from bci_mtml.datasets.channels import channel_key, match_channels
from bci_mtml.datasets.loading import data_folder_settings
from bci_mtml.datasets.names import choose, listing, natural_key
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.trials import UNLABELLED, Trials, in_order
from bci_mtml.datasets.vectors import BUILDERS, is_vector_source, load_vectors
from bci_mtml.decoder.classifier import TrialClassifier
from bci_mtml.evaluation.cohorts import PUBLIC, Cohorts, persons_of
from bci_mtml.evaluation.data_sets import Condition
from bci_mtml.evaluation.eeg_study import EEGStudy
from bci_mtml.evaluation.main import Design, Plan
from bci_mtml.evaluation.protocols import ONLINE, classes_follow_runs, fewest_of_a_class
from bci_mtml.evaluation.registry import METHODS, ReferenceDecoder
from bci_mtml.evaluation.vector_study import VectorStudy
from bci_mtml.report import wording
from bci_mtml.report.results import Row, Study, Variant, common_settings, score, scores_by_size
from bci_mtml.report.statistics import compare
from bci_mtml.report.table import ABLATIONS, DECODER, PEERS
from bci_mtml.report.wording import WIDTH, lay_out
from bci_mtml.utils.errors import InputError

HANDS = ("left_hand", "right_hand")
EIGHT_CHANNELS = ("FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz")
PAPER_SETS = (*BUILDERS, "III-IIIa", "IV-IIa")
_PAPERS_RATIO = 0.1
_PAPERS_BASELINES = ("euclidean", "lem", "csp", "leml")
_MOABB_PROTOCOL = "moabb-within-session"
_MOABB_METHODS = ("mtml-public", "mtml", "ts-lr", "ts-lr-run-centred", "fbcsp", "acm-ts-svm")
_MOABB_BAND = (8.0, 32.0)
_FOLDS = 5
_SOURCE = "github.com/NeuroTechX/moabb, results/within_session_mi_left_vs_right_hand.csv at commit a4326447"
_PUBLISHED_METHODS = ("ts-lr", "fbcsp", "acm-ts-svm")  # there TS+LR, FilterBank+SVM and ACM+TS+SVM
# The data set's people, the mean AUC of those three, and the best of all 19 pipelines.
_PUBLISHED = {
    "BNCI2014_001": (9, (87.41, 84.44, 91.71), "ACM+TS+SVM", 91.71),
    "BNCI2014_004": (9, (80.09, 80.39, 82.67), "ACM+TS+SVM", 82.67),
    "Cho2017": (52, (75.01, 67.91, 73.56), "TS+EL", 76.23),
    "GrosseWentrup2009": (10, (87.60, 79.65, 86.60), "TS+EL", 89.25),
    "Lee2019_MI": (54, (83.09, 75.07, 83.05), "TS+EL", 84.74),
    "PhysionetMI": (109, (67.28, 58.45, 63.55), "FgMDM", 68.46),
    "Schirrmeister2017": (14, (87.22, 81.44, 85.82), "TS+EL", 88.65),
    "Shin2017A": (29, (69.31, 65.63, 68.97), "CSP+LDA", 72.30),
    "Weibo2014": (10, (83.62, 76.81, 84.78), "TS+EL", 85.29),
    "Zhou2016": (4, (94.16, 92.64, 95.03), "ShallowConvNet", 95.65),
}


class DecodingTask(NamedTuple):
    """A row of the table. Without a `cohort`, the other subjects are that."""

    title: str
    trials: Trials
    cohort: str | None


def plan_without_labels(data_sets: Sequence[Trials], asked: Design, loading: Mapping[str, Any], quick: bool) -> Plan:
    """`asked` says who is who, and which sessions are scored: by default each person's last. `quick` is one task."""
    design = replace(asked, protocol=ONLINE, methods=[DECODER, *ABLATIONS, *PEERS])
    studies: list[Study] = []
    for trials in data_sets:
        if not set(HANDS) <= set(trials.y):
            raise InputError(
                f"{trials.source} has the classes {listing(filter(None, trials.y))}, and this needs "
                f"{' and '.join(HANDS)}. Say which they are, as in `events='T1=left_hand,T2=right_hand'`."
            )
        for task in islice(tasks_of(trials if design.test_sessions else _last_sessions(trials)), 1 if quick else None):
            whole = Condition("task", task.title, np.ones(len(task.trials), bool))
            cohorts = Cohorts(task.trials, loading, design.public_subjects, design.people)
            studies.append(replace(design, cohort=task.cohort).eeg_study(cohorts, whole))
    return Plan(studies, *persons_of(data_sets, design.people))


def tasks_of(trials: Trials) -> Iterator[DecodingTask]:
    """Those that the data allows. Classes from different runs would come in blocks, so they are not mixed."""
    hands, names = trials.select(np.isin(trials.y, HANDS)), trials.ch_names or ()
    yield DecodingTask(f"left/right, public cohort, {trials.X.shape[1]} channels", hands, PUBLIC)
    if set(map(channel_key, EIGHT_CHANNELS)) < set(map(channel_key, names)):
        eight = hands.pick(match_channels(EIGHT_CHANNELS, names, trials.source))
        yield DecodingTask("left/right, public cohort, 8 channels", eight, PUBLIC)
    three = trials.select(np.isin(trials.y, [*HANDS, "feet"]))
    if len(three) > len(hands) and not classes_follow_runs(three):
        yield DecodingTask("left/right/feet, public cohort", three, PUBLIC)
    if len(set(trials.subject)) > 1:
        labelled = trials.select(trials.y != UNLABELLED)
        if (count := len(set(labelled.y))) > 2 and not classes_follow_runs(labelled):
            yield DecodingTask(f"{count} classes, the others as cohort", labelled, None)
        else:
            yield DecodingTask("left/right, the others as cohort", hands, None)


def _last_sessions(trials: Trials) -> Trials:
    """Each subject's last with labelled trials of the hands."""
    is_hand = np.isin(trials.y, HANDS)
    last = dict(zip(trials.subject[is_hand], trials.session[is_hand], strict=True))
    if lacking := [name for name in in_order(trials.subject) if name not in last]:
        raise InputError(f"{trials.source}: subject {lacking[0]} has no labelled hand. Leave it out (`subjects=`).")
    return trials.select(trials.session == np.array([last[name] for name in trials.subject]))


def sets_in(name: str, folder: str | None) -> list[tuple[str, str | None, bool]]:
    """The data sets that a name stands for: (source, folder of the vector sets, whether it was named)."""
    path = Path(name)
    if name in PAPER_SETS or not path.is_dir() or any(path.glob("sub-*")):
        return [(name, folder, True)]
    eeg = [str(file) for file in sorted(path.glob("*.npz")) if not is_vector_source(file)]
    return [(source, name, False) for source in (*BUILDERS, *eeg)]


def paper_studies(
    source: str, folder: str | None, figures: Collection[int], quick: bool, splits: int | None, seed: int
) -> dict[int, Study]:
    """The study for each of the figures that this kind of data has."""
    splits = splits or (1 if quick else 20)
    studies = dict[int, Study]()
    if is_vector_source(source) and 1 in figures:
        data = load_vectors(source, folder=folder)
        ranks = _up_to((2, 10) if quick else (2, 5, 10, 20), data.X.shape[1])
        methods = ["mt-lrbml", "st-lrbml", "mt-bml", "st-bml", "euclidean"]
        studies[1] = VectorStudy(data, methods, [_PAPERS_RATIO], ranks, splits, seed)
    elif not is_vector_source(source) and {2, 3} & set(figures):
        trials = load_trials(source, whole_trial=False)
        study = partial(EEGStudy, trials, splits=splits, seed=seed)
        if 2 in figures:
            ranks = _up_to((2, 8) if quick else (1, 2, 4, 8, 16), trials.X.shape[1])
            studies[2] = study(["mt-lrbml", "st-lrbml", *_PAPERS_BASELINES], sizes=[_PAPERS_RATIO], ranks=ranks)
        if 3 in figures:
            ratios = (0.1, 0.2) if quick else (0.05, 0.1, 0.2, 0.3, 0.5)
            usable = [ratio for ratio in ratios if ratio * fewest_of_a_class(trials) >= 2]
            studies[3] = study(["mt-bml", "st-bml", *_PAPERS_BASELINES], sizes=usable)
    return studies


def _up_to(ranks: tuple[int, ...], dimension: int) -> list[int]:
    return sorted({min(rank, dimension) for rank in ranks})


class WithinSessionStudy:
    """The epochs and folds of `WithinSessionEvaluation(LeftRightImagery())`. One person is in memory at a time."""

    def __init__(self, name: str, request: Request, methods: Sequence[str] | None, seed: int, cache: bool) -> None:
        choose(methods, METHODS, "method", "bci-mtml")
        self.variants = {one: Variant(one, None, one, METHODS[one].revision) for one in methods or _MOABB_METHODS}
        self._name, self._request, self._seed, self._cache = name, request, seed, cache
        self._held: dict[str, Trials] = {}
        subjects = request.subjects or map(str, _moabb_set(name, request).subject_list)
        self.units = sorted(set(subjects), key=natural_key)
        self.cells = [(subject, method) for subject in self.units for method in self.variants]
        counts = []
        for trials in map(self._trials, self.units):  # Reading everyone now brings any refusal before hours of work.
            counts.append(f"{len(trials)}x{trials.X.shape[1]}")
        self.settings: dict[str, Any] = {
            **common_settings(trials.source, ",".join(counts), HANDS, _MOABB_PROTOCOL, self.variants, _FOLDS, seed),
            "channels": request.channels and list(request.channels),
            "notes": [],
            "n_channels": trials.X.shape[1],
        }

    def group(self, unit: str) -> str:
        return unit

    def tested_sessions(self, unit: str, subject: str) -> None:
        return None

    def run(self, unit: str, variant: str) -> list[Row]:
        person, rows = self._trials(unit), []
        for session in in_order(person.session):
            trials = person.select(person.session == session)
            folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=self._seed).split(trials.X, trials.y)
            for split, (train, test) in enumerate(folds):
                model = _moabb_method(variant, self._seed)  # which may import a library, and so is not timed
                start = time.perf_counter()
                model.fit(trials.select(train))
                seconds = time.perf_counter() - start
                found = model.start_session().classify(trials.select(test))
                scores = score(np.array(HANDS), trials.y, trials.y[test], found.chosen, found.probabilities)
                where = {"protocol": _MOABB_PROTOCOL, "data": trials.source, "subject": unit, "session": session}
                given = {"n_train": len(train), "n_own_labelled": len(train), "n_own_unlabelled": 0}
                given |= {} if METHODS[variant].cohort else {"n_others": 0, "n_others_labelled": 0}
                rows.append(self.variants[variant].row(**where, **scores, **given, split=split, fit_seconds=seconds))
        return rows

    def _trials(self, subject: str) -> Trials:
        if subject not in self._held:
            request = Request(subjects=(subject,), accept_terms=self._request.accept_terms)
            load = partial(_read_person, self._name, subject, request)
            key = (_MOABB_PROTOCOL, self._name, data_folder_settings(), subject)
            trials = cached(key, load) if self._cache else load(SourceFiles())
            if channels := self._request.channels:
                trials = trials.pick(match_channels(channels, trials.ch_names or (), trials.source))
            self._held = {subject: replace(trials, preparation=None, band=_MOABB_BAND)}
        return self._held[subject]


def _moabb_method(name: str, seed: int) -> TrialClassifier:
    method = METHODS[name]
    built = method.build(None, seed)
    if not method.cohort:
        return built
    if "cohort" in built.get_params():
        return built.set_params(cohort=method.cohort)
    return ReferenceDecoder(name.removesuffix(f"-{method.cohort}"), seed=seed, cohort=method.cohort)


def _moabb_set(name: str, request: Request) -> Any:
    from bci_mtml.datasets.moabb_sets import find_data_set

    title, dataset = find_data_set(name, request)
    if not set(HANDS) <= set(dataset.event_id):
        raise InputError(f"{title} lacks the left or the right hand. Choose one of {', '.join(_PUBLISHED)}.")
    return dataset


def _read_person(name: str, subject: str, request: Request, files: SourceFiles) -> Trials:
    """By MOABB's own steps. Each trial names its run, as the metadata of its `mne.Epochs` do."""
    from moabb.paradigms import LeftRightImagery

    from bci_mtml.datasets.moabb_sets import read_subject
    from bci_mtml.datasets.quiet import quiet_libraries

    dataset = _moabb_set(name, request)
    title, people = type(dataset).__name__, {str(number): number for number in dataset.subject_list}
    choose([subject], people, "subject", title)
    sessions = read_subject(dataset, people[subject], f"{title}, subject {subject}", files)
    names = {code: hand for hand in HANDS for code in np.atleast_1d(dataset.event_id[hand])}
    parts = []
    with quiet_libraries():
        (steps,) = LeftRightImagery().make_process_pipelines(dataset, return_epochs=True)
        for session, runs in sessions.items():
            for run, raw in runs.items():
                if not np.isin(raw.annotations.description.tolist(), HANDS).any():
                    continue
                epochs = steps[1:].transform(raw)  # reading has applied the first step
                columns = {"y": np.array([names[code] for code in epochs.events[:, 2]])}
                whose = {"subject": subject, "session": session, "run": run}
                columns |= {column: np.full(len(epochs), value) for column, value in whose.items()}
                known = {"ch_names": tuple(epochs.ch_names), "sfreq": epochs.info["sfreq"]}
                parts.append(Trials.of(dataset.unit_factor * epochs.get_data(), "epochs", title, **columns, **known))
    return Trials.joined(parts)


def moabb_text(results: pd.DataFrame, settings: Mapping[str, Any]) -> str:
    title = f"{settings['data']}, left against right hand within a session"
    if results.empty:
        return f"{title}: no method gave a result."
    (scores,) = scores_by_size(results.assign(accuracy=results["auc"]))
    auc = scores.accuracy[scores.ranking]
    n_people, figures, best, best_figure = _PUBLISHED.get(settings["data"], (0, (), "", 0))
    published = {name: f"{figure:.2f}" for name, figure in zip(_PUBLISHED_METHODS, figures, strict=False)}
    cohorts = {name: METHODS[name].cohort for name in auc}
    columns = [
        ["cohort", *(cohort or "none" for cohort in cohorts.values())],
        ["mean", *map(wording.percent, auc.mean())],
        ["sd", *map(wording.percent, auc.std())],
        ["published", *(published.get(name, wording.MISSING) for name in auc)],
    ]
    lines = [f"{title}: AUC in %, {wording.count(len(auc), 'subject')}, {settings['n_channels']} channels", ""]
    lines += lay_out(["method", *(name + " *" * (name in scores.incomplete) for name in auc)], columns)
    for decoder in ("mtml", "mtml-public"):
        if leads := [lead for lead in compare(scores, decoder) if lead.first == decoder and lead.interval]:
            columns = [
                ["lead", *(f"{100 * lead.difference:+z.1f}" for lead in leads)],
                ["95% interval", *(" to ".join(f"{100 * end:+z.1f}" for end in lead.interval or ()) for lead in leads)],
                ["corrected p", *(wording.p_value(lead.corrected_p) for lead in leads)],
                ["same data", *("yes" if cohorts[decoder] == cohorts[lead.second] else "no" for lead in leads)],
            ]
            lines += ["", *lay_out([f"{decoder} over", *(lead.second for lead in leads)], columns)]
    notes = [f"Published: {_SOURCE}. Its best pipeline here is {best}, at {best_figure:.2f}."]
    notes = notes if published else ["MOABB's table has no figures for this data set."]
    fewer = [f"{len(auc)} of the data set's {n_people} people"] * (len(auc) < n_people)
    fewer += ["the channels that you chose"] * bool(published and settings["channels"])
    if fewer:
        notes.append(f"This ran on {' and '.join(fewer)}. The published figures are of all, so they do not compare.")
    if borrowing := [name for name in auc if cohorts[name]]:
        notes.append(
            f"Other people's trials went to {', '.join(borrowing)}: the public cohort, PhysioNet 1-8, without the "
            "person who is tested. The other methods and the published pipelines had none."
        )
    if scores.incomplete:
        notes.append("* lacks some subjects, so its mean is not comparable.")
    return "\n".join([*lines, "", *(textwrap.fill(note, WIDTH, break_on_hyphens=False) for note in notes)])
