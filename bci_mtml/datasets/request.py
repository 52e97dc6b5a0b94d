"""What a caller asks of a source."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from bci_mtml.datasets.channels import repeated
from bci_mtml.datasets.events import parse_events
from bci_mtml.datasets.montage import Montage, read_montage
from bci_mtml.datasets.preparation import LATEST_END, Preparation
from bci_mtml.utils.errors import InputError

Names = Iterable[str | int] | str | int | None
UNUSED_CHANNEL = "none"  # in `channel_names`, for an input with no electrode


@dataclass(frozen=True, repr=False)
class Request:
    """Every setting that can change the trials, which makes its `repr` a cache key. None means all."""

    subjects: tuple[str, ...] | None = None
    sessions: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None
    channels: tuple[str, ...] | None = None
    optional_channels: tuple[str, ...] | None = None
    channel_names: tuple[str, ...] | None = None  # of all the EEG channels, in the file's order
    montage: Montage | None = None
    preparation: Preparation = Preparation()
    whole_trial: bool = False  # the window goes on to the end of imagery
    latest_end: float = LATEST_END  # but no further than this
    resample: float | None = None
    events: Mapping[str, str] | None = None
    drop_artefacts: bool = False
    class_column: str | None = None
    eeg_stream: str | None = None
    sfreq: float | None = None  # of a table that does not state it
    accept_terms: bool = False
    by_cap: bool = False  # each person's session and condition keeps all of its channels

    @classmethod
    def of(cls, *, preparation: Preparation | None = None, **settings: Any) -> "Request":
        """From the keywords of `load_trials`, in any of the forms that it takes."""
        for name in ("subjects", "sessions", "classes", "channels", "optional_channels"):
            settings[name] = as_names(settings.get(name), name.removeprefix("optional_"))
        readers: dict[str, Callable[[Any], object]]
        readers = {"events": _as_events, "channel_names": _in_order, "montage": read_montage, "resample": float}
        for name, read in readers.items():
            if settings.get(name) is not None:
                settings[name] = read(settings[name])
        return cls(preparation=preparation or Preparation(), **settings)

    def __repr__(self) -> str:
        """Without the defaults, so that a new setting changes no key."""
        given = {item.name: value for item in fields(self) if (value := getattr(self, item.name)) != item.default}
        return f"Request({given})"

    def __post_init__(self) -> None:
        if self.resample is not None and not 0 < self.resample < math.inf:
            raise InputError(f"Cannot resample to {self.resample:g} Hz. Give a rate such as 128.")
        if self.sfreq is not None and not 0 < self.sfreq < math.inf:
            raise InputError(f"`sfreq=` cannot be {self.sfreq:g}. Give the table's rate in Hz, such as 250.")
        if self.channels and self.optional_channels:
            raise InputError("Give `channels=` or `optional_channels=`, not both.")
        if twice := repeated(self.channels or self.optional_channels or ()):
            raise InputError(f"The channel {twice[0]} is asked for twice. Name each channel once.")


def _as_events(events: Mapping[object, object] | str) -> dict[str, str] | None:
    pairs = parse_events(events) if isinstance(events, str) else events
    return {str(event): str(name) for event, name in pairs.items()} or None


def _in_order(channel_names: Iterable[str] | str) -> tuple[str, ...]:
    given = channel_names.split(",") if isinstance(channel_names, str) else channel_names
    names = tuple(str(name).strip() for name in given)
    names = tuple(UNUSED_CHANNEL if name.casefold() in (UNUSED_CHANNEL, "-", "") else name for name in names)
    if not (used := [name for name in names if name != UNUSED_CHANNEL]):
        raise InputError("`channel_names=` names no channel. Give a name for each, as in C3,Cz,C4.")
    if twice := repeated(used):
        raise InputError(f"`channel_names=` has {twice[0]} twice. Write {UNUSED_CHANNEL} for an unused input.")
    return names


def check_name_count(channel_names: tuple[str, ...], n_channels: int, where: str) -> None:
    if len(channel_names) != n_channels:
        raise InputError(
            f"{where} has {n_channels} EEG channels, but `channel_names=` gives {len(channel_names)}. Name them all in "
            f"order, with {UNUSED_CHANNEL} for an unused input. To pick some by their names, use `channels=`."
        )


def as_names(values: Names, what: str) -> tuple[str, ...] | None:
    """One name or several, as distinct texts."""
    if values is None:
        return None
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not (names := tuple(dict.fromkeys(map(str, several)))):
        raise InputError(f"The list of {what} is empty. Name at least one, or leave it out to get all.")
    return names
