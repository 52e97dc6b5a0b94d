"""What is wrong with the signal of a source's sessions, as text."""

from collections.abc import Iterator
from dataclasses import replace

from bci_mtml.core.errors import InputError
from bci_mtml.data.trials import Trials, in_order
from bci_mtml.preprocessing.channel_map import ChannelMap
from bci_mtml.preprocessing.covariances import covariances_of
from bci_mtml.preprocessing.findings import summary
from bci_mtml.preprocessing.screening import screened


def describe_signal(trials: Trials) -> str:
    troubles = list(_troubles(trials))
    return "\n".join(
        ["Signal (trials count from 0 in each session):", *troubles] if troubles else ["Signal: no trouble found"]
    )


def _troubles(trials: Trials) -> Iterator[str]:
    channel_map = ChannelMap.of(trials.ch_names, trials.X.shape[1], False)
    for subject, person in replace(trials, average_reference=False).by_subject().items():
        for session in in_order(person.session):
            try:
                told = summary(screened(covariances_of(person.select(person.session == session)), channel_map).findings)
            except InputError as error:  # the rest of the description is still of use
                told = str(error)
            if told:
                yield f"  subject {subject}, session {session}: {told}"
