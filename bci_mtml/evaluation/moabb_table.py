"""MOABB's within-session evaluation of left against right hand, beside the figures that it has published."""

import textwrap
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from bci_mtml.datasets.cache import SourceFiles, cached
from bci_mtml.datasets.channels import match_channels
from bci_mtml.datasets.loading import data_folder_settings
from bci_mtml.datasets.names import choose, natural_key
from bci_mtml.datasets.request import Request
from bci_mtml.datasets.trials import Trials, in_order
from bci_mtml.decoder.classifier import TrialClassifier
from bci_mtml.evaluation.registry import METHODS, ReferenceDecoder
from bci_mtml.report import wording
from bci_mtml.report.results import Cell, Row, Variant, common_settings, score, scores_by_size
from bci_mtml.report.statistics import compare
from bci_mtml.report.wording import WIDTH, lay_out
from bci_mtml.utils.errors import InputError

_PROTOCOL = "moabb-within-session"
DEFAULT_METHODS = ("mtml-public", "mtml", "ts-lr", "ts-lr-run-centred", "fbcsp", "acm-ts-svm")
_HANDS = np.array(["left_hand", "right_hand"])
_BAND = (8.0, 32.0)  # MOABB's default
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


class WithinSessionStudy:
    """The epochs and folds of `WithinSessionEvaluation(LeftRightImagery())`. One person is in memory at a time."""

    def __init__(self, name: str, request: Request, methods: Sequence[str], seed: int, cache: bool) -> None:
        choose(methods, METHODS, "method", "bci-mtml")
        chosen = list(dict.fromkeys(methods))
        self.variants = {method: Variant(method, None, method, METHODS[method].revision) for method in chosen}
        self._name, self._request, self._seed, self._cache = name, request, seed, cache
        self._held: dict[str, Trials] = {}
        self.units = sorted(set(request.subjects or _people(_data_set(name, request))), key=natural_key)
        # Reading everyone now brings any refusal before hours of work.
        counts = []
        for subject in self.units:
            trials = self._trials(subject)
            counts.append(f"{len(trials)}x{trials.X.shape[1]}")
        self.settings = common_settings(trials.source, ",".join(counts), _HANDS, _PROTOCOL, chosen, _FOLDS, seed)
        self.settings |= {"channels": request.channels and list(request.channels), "notes": []}
        self.settings["n_channels"] = trials.X.shape[1]
        self.cells: list[Cell] = [(subject, method) for subject in self.units for method in chosen]

    def group(self, unit: str) -> str:
        return unit

    def tested_sessions(self, unit: str, subject: str) -> None:
        return None

    def run(self, unit: str, variant: str) -> list[Row]:
        person = self._trials(unit)
        rows = []
        for session in in_order(person.session):
            trials = person.select(person.session == session)
            folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=self._seed).split(trials.X, trials.y)
            for split, (train, test) in enumerate(folds):
                start = time.perf_counter()
                model = _method(variant, self._seed).fit(trials.select(train))
                seconds = time.perf_counter() - start
                found = model.start_session().classify(trials.select(test))
                scores = score(_HANDS, trials.y, trials.y[test], found.chosen, found.probabilities)
                where = {"protocol": _PROTOCOL, "data": trials.source, "subject": unit, "session": session}
                given = {"n_train": len(train), "n_own_labelled": len(train), "n_own_unlabelled": 0}
                given |= {} if METHODS[variant].cohort else {"n_others": 0, "n_others_labelled": 0}
                rows.append(self.variants[variant].row(**where, **scores, **given, split=split, fit_seconds=seconds))
        return rows

    def _trials(self, subject: str) -> Trials:
        if subject not in self._held:
            request = Request(subjects=(subject,), accept_terms=self._request.accept_terms)
            load = partial(_read_person, self._name, subject, request)
            key = (_PROTOCOL, self._name, data_folder_settings(), subject)
            trials = cached(key, load) if self._cache else load(SourceFiles())
            if channels := self._request.channels:
                trials = trials.pick(match_channels(channels, trials.ch_names or (), trials.source))
            self._held = {subject: replace(trials, preparation=None, band=_BAND)}
        return self._held[subject]


def _method(name: str, seed: int) -> TrialClassifier:
    method = METHODS[name]
    built = method.build(None, seed)
    if not method.cohort:
        return built
    if "cohort" in built.get_params():
        return built.set_params(cohort=method.cohort)
    return ReferenceDecoder(name.removesuffix(f"-{method.cohort}"), seed=seed, cohort=method.cohort)


def _data_set(name: str, request: Request) -> Any:
    from bci_mtml.datasets.moabb_sets import find_data_set

    title, dataset = find_data_set(name, request)
    if not set(_HANDS) <= set(dataset.event_id):
        raise InputError(f"{title} lacks the left or the right hand. Choose one of {', '.join(_PUBLISHED)}.")
    return dataset


def _people(dataset: Any) -> dict[str, int]:
    return {str(number): number for number in dataset.subject_list}


def _read_person(name: str, subject: str, request: Request, files: SourceFiles) -> Trials:
    """By MOABB's own steps. Each trial names its run, as the metadata of its `mne.Epochs` do."""
    from moabb.paradigms import LeftRightImagery

    from bci_mtml.datasets.moabb_sets import read_subject
    from bci_mtml.datasets.quiet import quiet_libraries

    dataset = _data_set(name, request)
    title = type(dataset).__name__
    choose([subject], _people(dataset), "subject", title)
    sessions = read_subject(dataset, _people(dataset)[subject], f"{title}, subject {subject}", files)
    names = {code: hand for hand in _HANDS for code in np.atleast_1d(dataset.event_id[hand])}
    parts = []
    with quiet_libraries():
        (steps,) = LeftRightImagery().make_process_pipelines(dataset, return_epochs=True)
        for session, runs in sessions.items():
            for run, raw in runs.items():
                if not np.isin(raw.annotations.description.tolist(), _HANDS).any():
                    continue
                epochs = steps[1:].transform(raw)  # reading has applied the first step
                columns = {"y": np.array([names[code] for code in epochs.events[:, 2]])}
                whose = {"subject": subject, "session": session, "run": run}
                columns |= {column: np.full(len(epochs), value) for column, value in whose.items()}
                known = {"ch_names": tuple(epochs.ch_names), "sfreq": epochs.info["sfreq"]}
                parts.append(Trials.of(dataset.unit_factor * epochs.get_data(), "epochs", title, **columns, **known))
    return Trials.joined(parts)


def table_text(results: pd.DataFrame, settings: Mapping[str, Any]) -> str:
    title = f"{settings['data']}, left against right hand within a session"
    if results.empty:
        return f"{title}: no method gave a result."
    (scores,) = scores_by_size(results.assign(accuracy=results["auc"]))
    auc = scores.accuracy[scores.ranking]
    n_people, figures, best, best_figure = _PUBLISHED.get(settings["data"], (0, (), "", 0))
    published = {name: f"{figure:.2f}" for name, figure in zip(_PUBLISHED_METHODS, figures, strict=False)}
    columns = [
        ["cohort", *(METHODS[name].cohort or "none" for name in auc)],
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
                ["same data", *("yes" if _same_data(decoder, lead.second) else "no" for lead in leads)],
            ]
            lines += ["", *lay_out([f"{decoder} over", *(lead.second for lead in leads)], columns)]
    notes = [f"Published: {_SOURCE}. Its best pipeline here is {best}, at {best_figure:.2f}."]
    notes = notes if published else ["MOABB's table has no figures for this data set."]
    fewer = [f"{len(auc)} of the data set's {n_people} people"] * (len(auc) < n_people)
    fewer += ["the channels that you chose"] * bool(published and settings["channels"])
    if fewer:
        notes.append(f"This ran on {' and '.join(fewer)}. The published figures are of all, so they do not compare.")
    if borrowing := [name for name in auc if METHODS[name].cohort]:
        notes.append(
            f"Other people's trials went to {', '.join(borrowing)}: the public cohort, PhysioNet 1-8, without the "
            "person who is tested. The other methods and the published pipelines had none."
        )
    if scores.incomplete:
        notes.append("* lacks some subjects, so its mean is not comparable.")
    return "\n".join([*lines, "", *(textwrap.fill(note, WIDTH, break_on_hyphens=False) for note in notes)])


def _same_data(first: str, second: str) -> bool:
    return METHODS[first].cohort == METHODS[second].cohort
