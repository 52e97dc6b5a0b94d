"""A data set's bad channels and trials, told once. Each fit would tell them again, by positions in its own split."""

from dataclasses import replace

from bci_mtml.data.trials import Trials
from bci_mtml.preprocessing.channel_map import ChannelMap
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.findings import summary
from bci_mtml.preprocessing.screening import screened

_NOTABLE_SHARE = 0.05  # of a subject's trials; every real recording has the odd artefact
_MOST_SUBJECTS = 5


def signal_troubles(trials: Trials) -> str | None:
    """One message on the subjects whose signal is often bad, the worst first."""
    channel_map = ChannelMap.of(trials.ch_names, trials.X.shape[1], trials.average_reference)
    troubled = []
    for name, person in trials.by_subject().items():
        findings = screened(covariances_of(replace(person, average_reference=False)), channel_map).findings
        if (share := sum(map(bool, findings)) / len(person)) >= _NOTABLE_SHARE:
            troubled.append((share, f"Subject {name}: {summary(findings)}."))
    if not troubled:
        return None
    lines = [line for _, line in sorted(troubled, key=lambda pair: -pair[0])]
    more = f" {len(lines) - _MOST_SUBJECTS} more subject(s) have less of it." * (len(lines) > _MOST_SUBJECTS)
    return (
        f"{trials.source} has bad signal. {' '.join(lines[:_MOST_SUBJECTS])}{more} Our decoder does without bad "
        "channels and trains on sound trials; other methods get them as they are. Every test trial is scored. "
        "`channels=` leaves a channel out for all."
    )
