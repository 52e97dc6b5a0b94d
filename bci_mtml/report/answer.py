"""The answers in words: which method leads, how surely, and how many trials it saves; and what conditions change."""

from collections.abc import Sequence

import pandas as pd

from bci_mtml.report import statistics
from bci_mtml.report.results import DATA_SETS, Scores, Settings, part_title, parts_of, scores_by_size, source_names
from bci_mtml.report.wording import DATA_CAVEAT, count, interval, p_value, percent, printable
from bci_mtml.utils.scorecard import ALPHA

# Tangent space and logistic regression. The calibration saved is measured against these.
BASELINES = (
    *("ts-lr", "ts-lr-run-centred", "ts-lr-pooled", "ts-lr-transfer", "ts-lr-bands", "ts-lr-transfer-bands"),
    *("ts-lr-self-trained", "ts-lr-pooled-public", "ts-lr-transfer-public", "ts-lr-transfer-bands-public"),
)
# The decoder under each of its names: what it is given that plain ts-lr lacks, and the baselines that have it.
_DECODERS = {
    "mtml": ("the other subjects", ("ts-lr-run-centred", "ts-lr-pooled")),
    "mtml-public": ("the public cohort", ("ts-lr-run-centred", "ts-lr-transfer-public")),
}
_NOT_SHOWN = "none shown"


def reference_variant(sizes: Sequence[Scores], methods: Sequence[str]) -> str:
    """Our decoder, or else the first method asked for; at its first rank. Never chosen by its score."""
    first = pd.concat(scores.rows for scores in sizes).groupby("method", sort=False)["variant"].first()
    asked_for = [first[method] for method in methods if method in first]
    return str([*_variants_of(sizes, list(_DECODERS)), *asked_for, *first][0])


def _variants_of(sizes: Sequence[Scores], codes: Sequence[str]) -> list[str]:
    """What those of our methods that have results are called here."""
    found = {code: variant for scores in reversed(sizes) for code, variant in scores.variant_of.items()}
    return [found[code] for code in codes if code in found]


def _some(methods: Sequence[str]) -> str:
    return ", ".join(methods) if len(methods) <= 3 else count(len(methods), "method")


class Conclusion:
    """What is known of the methods at one training size, `scores`, which is one of `sizes`."""

    def __init__(self, sizes: Sequence[Scores], scores: Scores, reference: str) -> None:
        self.scores, self.reference, self.leader = scores, reference, scores.ranking[0]
        self.comparisons = statistics.compare(scores, reference)
        both_ways = (way for one in self.comparisons for way in (one, one.reversed()))
        self._tests = [one for one in both_ways if one.first == self.leader]
        self.lead = next((one for one in self._tests if one.second == scores.ranking[1]), None)
        baselines = _variants_of(sizes, BASELINES)
        self.saver = next((variant for variant in scores.ranking if variant not in baselines), self.leader)
        found = (statistics.trials_saved(sizes, scores, self.saver, name) for name in baselines if name != self.saver)
        # Against the baseline that needs the fewest trials.
        self._saving = min(filter(None, found), key=lambda one: (one.needed, one.bound == "more than"), default=None)
        self.baseline = self._saving.lead.second if self._saving else next(iter(baselines), "")

    def headline(self) -> str:
        """It speaks for all of the leader's tests, so it tells of any whose data differed."""
        if self.lead and self.lead.same_data is not True:
            return self._verdict() + DATA_CAVEAT[self.lead.same_data]
        if unlike := [one.second for one in self._tests if one.same_data is False]:
            return f"{self._verdict()} ({_some(unlike)} had different data)"
        return self._verdict() + DATA_CAVEAT[None] * any(one.same_data is None for one in self._tests)

    def _verdict(self) -> str:
        if (lead := self.lead) is None:
            mean = percent(self.scores.accuracy[self.leader].mean())
            return f"{self.leader} scores {mean}%, with nothing to compare it with"
        if round(100 * lead.difference, 1) <= 0:
            return f"{lead.first} and {lead.second} are level"
        margin = f"{percent(lead.difference)} points"
        if not lead.significant:
            too_few = f"there are too few {self.scores.subject}s for a test to confirm it"
            doubt = too_few if self.too_few() else "the lead is not certain"
            return f"{lead.first} leads {lead.second} by {margin}, but {doubt}"
        # A steady runner-up can be beaten surely while a more variable third is not.
        if close := [one.second for one in self._tests if not one.significant]:
            return f"{lead.first} is {margin} ahead of {lead.second}, but not certainly ahead of {close[0]}"
        verb = "wins," if len(self._tests) == len(self.scores.variants) - 1 else "is"
        return f"{lead.first} {verb} {margin} ahead of {lead.second}"

    def confidence(self) -> str:
        scores, lead = self.scores, self.lead
        means = scores.accuracy.mean().map(percent)
        text = f"With {count(scores.n_train, f'labelled {scores.trial}')} a {scores.subject} ({scores.setting}), "
        if lead is None:
            return f"{text}{self.leader} scores {means[self.leader]}%."
        text += f"{lead.first} scores {means[lead.first]}% and {lead.second} {means[lead.second]}%. "
        if lead.same_data is False:
            text += "They were given different data, so the gap may come from the data and not from the methods. "
        if lead.interval is None:
            return f"{text}One {scores.subject} allows no test and no interval."
        p = p_value(lead.corrected_p)
        text += f"{lead.first} is ahead in {lead.wins} of {lead.n_subjects} {scores.subject}s; the 95% interval of the "
        text += f"difference is {interval(lead.interval)} points (corrected p {p if p.startswith('<') else '= ' + p})."
        return f"{text} {self.too_few()}".rstrip()

    def too_few(self) -> str:
        """Nothing if a test can succeed."""
        n_subjects = len(self.scores.accuracy)
        least = statistics.smallest_p(n_subjects)
        told = f"no corrected p can fall below {p_value(least)}, however large the difference"
        return f"With {count(n_subjects, self.scores.subject)}, {told}." * (least >= ALPHA)

    def missing_baselines(self) -> str:
        """A lead of our decoder may come from what it is given rather than from what it does."""
        present = self.scores.variant_of
        for code, (cohort, fairer) in _DECODERS.items():
            plain, missing = present.get("ts-lr"), [name for name in fairer if name not in present]
            if plain and missing and present.get(code) == self.leader and not self.scores.same_data(self.leader, plain):
                return (
                    f"Unlike {self.leader}, {plain} is given neither the runs nor {cohort}. "
                    f"For a fairer test, run {' and '.join(missing)} too."
                )
        return ""

    def _saving_p(self, lead: statistics.Comparison) -> float:
        """Of the lead on which the saving rests: its family's corrected p at least, or without one, Bonferroni's."""
        in_family = (one for one in self.comparisons if {one.first, one.second} == {self.saver, self.baseline})
        p = next((max(lead.p, one.corrected_p) for one in in_family), min(1.0, lead.p * len(self.scores.variants)))
        return p if lead.difference > 0 else 1.0

    def saving_same_data(self) -> bool | None:
        """At this size. A baseline that has no result here is read at other sizes."""
        return self.baseline in self.scores.variants and self.scores.same_data(self.saver, self.baseline)

    def saved(self) -> str | None:
        """The trials saved, in a word or two; None where the curve does not tell."""
        if (saving := self._saving) is None:
            return None
        trials = round(saving.needed - saving.used)
        if saving.bound == ("at most" if trials > 0 else "more than"):
            return None
        return f"{saving.bound} {trials}" if trials > 0 and self._saving_p(saving.lead) < ALPHA else _NOT_SHOWN

    def calibration_saved(self) -> str:
        saver, saving, baseline = self.saver, self._saving, self.baseline
        if not baseline:
            return "The calibration saved cannot be told: neither ts-lr nor a variant of it has results here."
        unknown = f"The calibration saved against {baseline} cannot be told"
        if self.scores.column is None:
            return f"{unknown}: this protocol has one training size."
        if saving is None:
            return f"{unknown}: that takes complete results of {baseline} and of one other method."
        used, trials = count(saving.used, "trial"), saving.needed - saving.used
        if self.saved() is None:
            advice = f"Add {'larger' if saving.bound == 'more than' else 'smaller'} training sizes."
            return f"{unknown}: what {saver} scores with {used} lies outside the measured curve of {baseline}. {advice}"
        caveat = DATA_CAVEAT[self.saving_same_data()]
        needs = f"{baseline} needs {saving.bound} {count(saving.needed, 'trial')}"
        matching = f"{needs} to score what {saver} scores with {used}{caveat}."
        if round(trials) <= 0:
            return f"No saving of calibration is shown: on average, {matching}"
        if self.saved() == _NOT_SHOWN:
            return (
                f"A saving of {saving.bound} {count(trials, 'calibration trial')} is not shown: "
                f"{saver} with {used} is not certainly ahead of {baseline} with {count(saving.tested, 'trial')} "
                f"(corrected p = {p_value(self._saving_p(saving.lead))}{caveat.replace(' (', '; ') or ')'}."
            )
        return f"{saver} saves {self.saved()} calibration trials a subject: {matching}"


def conclude(results: pd.DataFrame, settings: Settings) -> tuple[list[Conclusion], Conclusion | None]:
    """One for each size, and the main one: of the smallest size at which the most methods have results."""
    sizes = scores_by_size(results)
    found = [Conclusion(sizes, scores, reference_variant(sizes, settings["methods"])) for scores in sizes]
    return found, max(found, key=lambda conclusion: len(conclusion.scores.variants), default=None)


class Breakdown:
    """Results compared within people by the values of `column`, a `noun`. `data` is named if there are others."""

    def __init__(self, results: pd.DataFrame, settings: Settings, column: str, noun: str, data: str = "") -> None:
        self.noun, self.data, self.simulated = printable(noun), data, settings["simulated"]
        self.title = f"{data + ', by' if data else 'By'} {self.noun}{' (simulated data)' * self.simulated}"
        sizes = scores_by_size(results)
        self.reference = reference_variant(sizes, settings["methods"])
        self.sizes = [statistics.compare_conditions(scores, column) for scores in sizes]
        # The smallest size at which the most methods have results, among those that the reference has.
        self.main = max(self.sizes, key=lambda size: (self.reference in size.accuracy, len(size.accuracy)))

    def headline(self) -> str:
        """On the reference method, which was not chosen by its score, and its largest difference."""
        noun, reference = self.noun, self.reference
        if not (found := [one for variant, one in self.main.comparisons if variant == reference]):
            return f"No subject has results for more than one {noun}, so nothing is paired"
        one = max(found, key=lambda one: (one.significant, abs(one.difference)))
        one = one if one.difference >= 0 else one.reversed()
        if round(100 * one.difference, 1) == 0:
            return f"With {reference}, {noun} {one.first} and {noun} {one.second} are level"
        gap = f"With {reference}, {noun} {one.first} scores {percent(one.difference)} points above {noun} {one.second}"
        too_few = statistics.smallest_p(one.n_subjects) >= ALPHA
        doubt = "there are too few subjects for a test" if too_few else "that is not certain"
        return gap if one.significant else f"{gap}, but {doubt}"


def by_condition(results: pd.DataFrame, settings: Settings) -> list[Breakdown]:
    """What `by=` asked for, but for the sessions that one fit was tested on."""
    if (by := settings.get("compared_by")) is None or results.empty:
        return []
    names = source_names(settings)
    if by == DATA_SETS:
        return [Breakdown(results.assign(source=results["data"].map(names)), settings, "source", "data set")]
    return [
        Breakdown(rows, settings, "condition", settings["by"], names[data] * (len(names) > 1))
        for data, rows in results[results["condition"].notna()].groupby("data", sort=False)
    ]


def by_session(results: pd.DataFrame, settings: Settings) -> Breakdown | None:
    """Of one data set or condition, if each of several sessions has rows of its own."""
    has_sessions = "test_sessions" in settings and results["session"].nunique() > 1
    return Breakdown(results, settings, "session", "session") if has_sessions else None


class MetaAnalysis:
    """What the data sets or conditions say together at one training size. `scores` are of all their rows."""

    def __init__(self, scores: Scores, settings: Settings, reference: str) -> None:
        self.noun = "condition" if "by" in settings else "data set"
        is_one_source = len(source_names(settings)) == 1  # Its name would stand in every column.
        self.scores = scores
        self.parts = {
            printable(part["condition"]) if is_one_source else part_title(part, settings): Scores(scores.column, rows)
            for part, rows in parts_of(scores.rows, settings)
            if len(rows)
        }
        self.setting = next(iter(self.parts.values())).setting
        self.comparisons = statistics.meta_analysis(self.parts, reference)

    def headline(self) -> str:
        if not self.comparisons:
            return f"No two methods can be compared across these {self.noun}s"
        verdicts: dict[tuple[str, str], list[str]] = {}
        for one in sorted(self.comparisons, key=lambda one: (not one.corrected_p < ALPHA, one.standardised < 0)):
            side = "ahead of" if one.standardised > 0 else "behind"
            verdict = side if one.corrected_p < ALPHA else "not clearly different from"
            verdicts.setdefault((verdict, DATA_CAVEAT[one.same_data]), []).append(one.second)
        told = "; ".join(f"{verdict} {_some(names)}{caveat}" for (verdict, caveat), names in verdicts.items())
        return f"Across the {self.noun}s, {self.comparisons[0].first} is {told}"

    def independence(self) -> str:
        """What was assumed of who is who."""
        known = [person for part in self.parts.items() for person in statistics.persons_in(*part).values()]
        noun, subject, n_people = self.noun, self.scores.subject, len(set(known))
        if n_people == len(known):
            return f"The {noun}s are taken to be independent, with no {subject} in common."
        return f"The {noun}s have {subject}s in common, so there are {n_people} in all, and each counts once."


def meta_analyses(results: pd.DataFrame, settings: Settings) -> list[MetaAnalysis]:
    """From the smallest size to the largest; none of a single data set."""
    sizes = scores_by_size(results) if len(settings.get("data_sets", ())) > 1 else []
    return [MetaAnalysis(scores, settings, reference_variant(sizes, settings["methods"])) for scores in sizes]
