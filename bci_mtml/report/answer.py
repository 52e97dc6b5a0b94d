"""The answer in words: which method leads, by how much, how surely, and how many trials it saves."""

from collections.abc import Sequence
from dataclasses import dataclass

from bci_mtml.evaluation import statistics
from bci_mtml.evaluation.scores import Scores
from bci_mtml.evaluation.statistics import Comparison, Saving
from bci_mtml.report import wording

DECODER, BASELINE = "mtml", "ts-lr"


@dataclass(frozen=True)
class Finding:
    """What is known at one training size. `saver` is the best variant other than the baseline."""

    scores: Scores
    comparisons: list[Comparison]
    lead: Comparison | None
    saver: str | None
    saving: Saving | None

    @property
    def leader(self) -> str:
        return self.scores.ranking[0]

    @property
    def smallest_p(self) -> float:
        """The p of a method that is ahead for every subject."""
        return 2.0 ** (1 - len(self.scores.accuracy))

    @property
    def saved(self) -> str | None:
        """The trials saved, in a word or two; None where the curve does not tell."""
        if self.saving is None:
            return None
        trials = round(self.saving.trials)
        if self.saving.bound == "about":
            return f"about {trials}" if trials > 0 else "none"
        if self.saving.bound == "more than":
            return f"more than {trials}" if trials > 0 else None
        return "none" if trials <= 0 else None


def reference_variant(sizes: Sequence[Scores], methods: Sequence[str]) -> str:
    """Our decoder, or else the first method asked for; at its first rank. Never chosen by its score."""
    found: dict[str, str] = {}
    for scores in sizes:
        for method, variant in zip(scores.rows["method"], scores.rows["variant"], strict=True):
            found.setdefault(method, variant)
    return next(found[method] for method in (DECODER, *methods, *found) if method in found)


def find(sizes: Sequence[Scores], scores: Scores, reference: str) -> Finding:
    comparisons = statistics.compare(scores, reference)
    lead = next((one for one in comparisons if {one.first, one.second} == set(scores.ranking[:2])), None)
    if lead is not None and lead.first != scores.ranking[0]:
        lead = lead.reversed()
    saver = next((variant for variant in scores.ranking if variant != BASELINE), None)
    saving = statistics.trials_saved(sizes, scores, saver, BASELINE) if saver else None
    return Finding(scores, comparisons, lead, saver, saving)


def main_finding(findings: Sequence[Finding]) -> Finding:
    """The smallest size at which the most methods have results: short calibration is the question."""
    return max(findings, key=lambda finding: len(finding.scores.variants))


def headline(finding: Finding, subject: str) -> str:
    lead = finding.lead
    if lead is None:
        mean = wording.percent(finding.scores.accuracy[finding.leader].mean())
        return f"{finding.leader} scores {mean}%, with nothing to compare it with"
    if round(100 * lead.difference, 1) <= 0:
        return f"{lead.first} and {lead.second} are level"
    margin = f"{wording.percent(lead.difference)} points"
    if lead.significant:
        return f"{lead.first} wins, {margin} ahead of {lead.second}"
    doubt = "the lead is not certain"
    if finding.smallest_p >= statistics.ALPHA:
        doubt = f"there are too few {subject}s for a test to confirm it"
    return f"{lead.first} leads {lead.second} by {margin}, but {doubt}"


def confidence(finding: Finding, subject: str, trial: str) -> str:
    scores, lead = finding.scores, finding.lead
    means = scores.accuracy.mean().map(wording.percent)
    training = wording.count(scores.n_train, f"labelled {trial}")
    text = f"With {training} a {subject} ({wording.setting(scores)}), {finding.leader} scores "
    if lead is None:
        return f"{text}{means[finding.leader]}%."
    text += f"{means[lead.first]}% and {lead.second} {means[lead.second]}%. "
    if lead.interval is None:
        return f"{text}One {subject} allows no test and no interval."
    low, high = map(wording.points, lead.interval)
    p = wording.p_value(lead.corrected_p)
    text += (
        f"{lead.first} is ahead in {lead.wins} of {lead.n_subjects} {subject}s; the 95% interval of the "
        f"difference is {low} to {high} points (corrected p {p if p.startswith('<') else '= ' + p})."
    )
    return text if finding.smallest_p < statistics.ALPHA else f"{text} {too_few(finding, subject)}"


def too_few(finding: Finding, subject: str) -> str:
    subjects = wording.count(len(finding.scores.accuracy), subject)
    return (
        f"With {subjects}, no corrected p can "
        f"fall below {wording.p_value(finding.smallest_p)}, however large the difference."
    )


def calibration_saved(finding: Finding, has_baseline: bool) -> str:
    saver, saving = finding.saver, finding.saving
    unknown = f"The calibration saved against {BASELINE} cannot be told"
    if not has_baseline:
        return f"{unknown}: {BASELINE} has no results here. Run it too, at several training sizes."
    if finding.scores.column is None:
        return f"{unknown}: this protocol has one training size."
    if saving is None:
        return f"{unknown}: that takes complete results of {BASELINE} and of one other method."
    used, needed = wording.count(saving.used, "trial"), wording.count(saving.needed, "trial")
    if finding.saved is None:
        wider = "larger" if saving.bound == "more than" else "smaller"
        return (
            f"{unknown}: what {saver} scores with {used} lies outside the measured curve of {BASELINE}. "
            f"Add {wider} training sizes."
        )
    matching = f"{BASELINE} needs {saving.bound} {needed} to score what {saver} scores with {used}"
    if finding.saved == "none":
        return f"No calibration is saved: {matching}."
    return f"{saver} saves {finding.saved} calibration trials a subject: {matching}."
