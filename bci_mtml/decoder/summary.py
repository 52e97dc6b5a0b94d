"""What is kept of a cohort: each member's class means and signature, on the cohort's own electrodes.

The summary of the public cohort is part of the package. `python -m bci_mtml.decoder.summary` rebuilds it.
"""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from bci_mtml.datasets.acquisition import Acquisition
from bci_mtml.datasets.cache import CACHE_VARIABLE, cache_entry, writing
from bci_mtml.datasets.inputs import Band
from bci_mtml.datasets.loading import load_trials, load_within
from bci_mtml.datasets.names import listing
from bci_mtml.datasets.physionet import CLASSES, PhysioNet
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Place, Trials
from bci_mtml.decoder.class_means import ClassMeans, Recorded
from bci_mtml.decoder.covariances import FeatureSpec, features_for
from bci_mtml.decoder.membership import Signature
from bci_mtml.decoder.model_file import is_public
from bci_mtml.decoder.recentring import Centre
from bci_mtml.utils.background import progress
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import read_archive, write_archive
from bci_mtml.utils.spd import to_matrices, to_vectors

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # raise it when the class means or the signatures are computed otherwise
_WHOLE = 4.0  # seconds after the cue
PACKAGED = {_WHOLE: Path(__file__).with_name("public.npz"), 2.5: Path(__file__).with_name("public.short.npz")}
_HEADER = "bci_mtml_cohort"


class CohortSource(Protocol):
    """Some people of a data set, for given classes and a given preparation."""

    title: str  # for messages
    prefix: str  # of its people's names, which must not be taken for a user's subjects
    people: list[str]

    def fetch(self) -> None:
        """Make sure that the recordings are at hand."""

    def n_bytes(self, n_channels: int | None) -> int:
        """About what everyone's trials take on so many channels, or on all. It is known before `fetch`."""

    def identity(self, person: str) -> object:
        """A value whose `repr` changes whenever the person's trials would."""

    def read(self, person: str) -> tuple[Trials | None, list[str]]:
        """Their trials of every class in the runs that are needed, and notices of what was left out."""


class LoadedTrials:
    """Whatever `load_trials` reads, or trials that are in memory already."""

    prefix = "cohort"

    def __init__(self, trials: Trials) -> None:
        self.title = f"the cohort {trials.source}"
        self._trials = trials.by_subject()
        self.people = list(self._trials)

    def fetch(self) -> None:
        pass

    def n_bytes(self, n_channels: int | None) -> int:
        return sum(part.X.nbytes * (n_channels or part.X.shape[1]) // part.X.shape[1] for part in self._trials.values())

    def identity(self, person: str) -> object:
        trials = self._trials[person]
        digest = hashlib.sha256(np.ascontiguousarray(trials.X).data)
        digest.update("\0".join([*trials.y, *trials.session_runs()]).encode())
        if trials.pauses is not None:
            digest.update(np.ascontiguousarray(trials.pauses).data)
        conditions = {name: values.tolist() for name, values in trials.conditions.items()}
        facts = {name: value for name, value in vars(trials).items() if not isinstance(value, np.ndarray)}
        return digest.hexdigest(), facts | {"conditions": conditions}

    def read(self, person: str) -> tuple[Trials | None, list[str]]:
        return self._trials[person], []


def each_person(source: CohortSource) -> Iterable[str]:
    return progress(source.people, f"Reading {source.title}", "person")


def open_source(
    data: Any,
    subjects: Sequence[str] | str | None,
    events: Mapping[str, str] | str | None,
    classes: Sequence[str],
    preparation: Preparation,
    may_be_shorter: bool,
) -> CohortSource:
    """With `may_be_shorter`, a window of whole trials ends where the source's own imagery does, if that is sooner."""
    if is_public(data):
        return PhysioNet(subjects, classes, preparation)
    chosen = None if subjects == "all" else subjects
    if isinstance(data, Trials):
        if missing := [name for name in chosen or () if name not in data.subject]:
            raise InputError(
                f"The cohort {data.source} has no subject {listing(missing)}: it has {listing(data.subject)}. "
                "Change its `subjects=`."
            )
        return LoadedTrials(data if chosen is None else data.select(np.isin(data.subject, chosen)))
    # MOABB's data sets leave rest out unless it is asked for.
    asked = classes if "rest" in classes else None
    load = load_within if may_be_shorter and preparation.is_whole_trial else load_trials
    return LoadedTrials(load(data, subjects=chosen, classes=asked, events=events, preparation=preparation))


@dataclass(frozen=True, kw_only=True)
class Summary:
    means: dict[str, ClassMeans]
    signatures: dict[str, Signature]
    features: FeatureSpec
    acquisition: Acquisition
    positions: Mapping[str, Place]
    notices: Sequence[str] = ()  # of runs that were left out

    @classmethod
    def of(cls, source: CohortSource, features: str, bands: Sequence[Band] | None) -> "Summary | None":
        """None if nobody has a usable run. One person at a time is in memory."""
        people = [_summarised(source, person, features, bands) for person in each_person(source)]
        notices = [notice for _, told in people for notice in told]
        if not (parts := [part for part, _ in people if part]):
            log_notices(notices)
            return None
        means = {name: one for part in parts for name, one in part.means.items()}
        signatures = {name: one for part in parts for name, one in part.signatures.items()}
        return replace(parts[0], means=means, signatures=signatures, notices=notices)

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {}
        for index, (name, person) in enumerate(self.means.items()):
            means = person.means
            # Whitened, all entries are of one size, so half precision loses nothing, also on fewer channels.
            centre = Centre.at(means[:, : self.features.n_broad_views].mean(axis=(0, 1)))
            whitened = to_vectors(centre.whitener @ means @ centre.whitener).astype(np.float16)
            parts = {"classes": person.classes, "counts": person.counts, "whitened": whitened}
            parts |= {"root": to_vectors(centre.root).astype(np.float32)}
            parts |= vars(self.signatures[name]) if self.signatures else {}
            arrays |= {f"{index}.{key}": array for key, array in parts.items()}
        header = {"version": FORMAT_VERSION, "members": list(self.means), "features": asdict(self.features)}
        header |= {"positions": self.positions, "notices": self.notices, **asdict(self.acquisition)}
        write_archive(path, _HEADER, header, arrays)

    @classmethod
    def read(cls, path: Path) -> Self:
        header, arrays = read_archive(path, _HEADER)
        means, signatures = {}, {}
        for index, name in enumerate(header["members"]):
            part = {key.split(".")[1]: array for key, array in arrays.items() if key.startswith(f"{index}.")}
            root, whitened = (to_matrices(part.pop(key)) for key in ("root", "whitened"))
            means[name] = ClassMeans(part.pop("classes"), root @ whitened @ root, part.pop("counts"))
            if part:
                signatures[name] = Signature(**part)
        return cls(
            means=means,
            signatures=signatures,
            features=FeatureSpec.from_header(header["features"]),
            acquisition=Acquisition.from_header(header),
            positions=header["positions"],
            notices=header["notices"],
        )


@cache
def packaged(window_end: float = _WHOLE) -> Summary:
    """For the window that ends nearest. The two hemispheres' shares in a contrast change as imagery goes on."""
    end = min(PACKAGED, key=lambda end: abs(end - window_end))
    if end == _WHOLE:
        return Summary.read(PACKAGED[end])
    return replace(Summary.read(PACKAGED[end]), signatures=packaged().signatures)


def rebuilt(window_end: float) -> Summary:
    """PhysioNet's subjects 1-8, with all their classes. The signatures are stored once."""
    source = PhysioNet(None, CLASSES, Preparation().lengthened(window_end))
    source.fetch()
    summary = Summary.of(source, "bands", None)
    assert summary
    return summary if window_end == _WHOLE else replace(summary, signatures={})


def _summarised(
    source: CohortSource, person: str, name: str, bands: Sequence[Band] | None
) -> tuple[Summary | None, Sequence[str]]:
    """Downloaded people are kept in the cache, since reading all of PhysioNet takes a minute."""
    path = None
    if isinstance(source, PhysioNet):
        path = cache_entry("cohort", (FORMAT_VERSION, source.identity(person), name, np.array(bands).tolist()))
    if path:
        with suppress(InputError, OSError):  # absent or damaged
            return (summary := Summary.read(path)), summary.notices
    trials, notices = source.read(person)
    if trials is None:
        return None, notices
    features = features_for(name, bands, trials)
    summary = Summary(
        means={person: Recorded.of(trials, features).class_means()},
        signatures={person: Signature.of(trials)},
        features=features,
        acquisition=replace(Acquisition.of(trials), array_rate=None),  # the user's arrays come from another amplifier
        positions=trials.positions,
        notices=notices,
    )
    try:
        if path:
            with writing(path):
                summary.write(path)
            summary = Summary.read(path)  # so that the first use answers as the later ones do
    except OSError as error:
        logger.warning(
            "Subject %s is not cached (%s). Set %s to a writable folder.", person, error.strerror, CACHE_VARIABLE
        )
    return summary, notices


def log_notices(notices: Sequence[str]) -> None:
    for notice in notices:
        logger.warning("%s", notice)


if __name__ == "__main__":
    for end, file in PACKAGED.items():
        rebuilt(end).write(file)
