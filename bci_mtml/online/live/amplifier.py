"""Choosing the amplifier on the page, and saying where on the head each of its channels lies."""

import json
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from bci_mtml.datasets.channels import is_eeg
from bci_mtml.datasets.electrodes import check_channel_list, recommended_positions
from bci_mtml.online import listening as parts
from bci_mtml.online.boards import OPTION_EXAMPLES, list_boards, parse_board_options
from bci_mtml.online.live.views import electrode, usual_positions
from bci_mtml.online.pipeline import Pipeline
from bci_mtml.online.reader import markers_name
from bci_mtml.online.recorder import write_json
from bci_mtml.online.source import SignalInfo, Source
from bci_mtml.utils.background import in_background
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1  # of the file of positions
_Positions = dict[str, dict[str, list[str]]]  # for each amplifier, its own "channels" and their "positions"


class _Unplaced(InputError):
    """The source works, but its channels' positions have to be asked for."""


class Amplifier:
    """`path` is the file of positions. `ch_names` and `markers` are from the command line, and suit any choice."""

    def __init__(self, pipeline: Pipeline, path: Path, ch_names: Sequence[str] | None, markers: str | None) -> None:
        self.choice: dict[str, Any] = {}  # a `source`, or a `board` with its `options`; empty while they are offered
        self.is_placing = self._is_chosen_here = self._has_defaults = False
        self.channels: list[str] = []  # as the chosen one names them itself, once it has been open
        self.markers = self._given_markers = markers
        self._pipeline = pipeline
        self._path = path
        self._ch_names = ch_names
        self._remembered = _read_positions(path)
        self._in_sight: dict[str, Any] = {"streams": [], "boards": []}
        self._search: Future[dict[str, Any]] | None = None

    def choose(self, choice: Mapping[str, Any], is_here: bool = True) -> None:
        stream, options = choice.get("source"), parse_board_options(choice.get("options", ()))
        source = parts.open_source(stream, choice.get("board"), options, self._pipeline.clock) if choice else None
        self.choice, self._is_chosen_here, self.is_placing, self.channels = dict(choice), is_here, False, []
        self.use(source)

    def use(self, source: Source | None) -> None:
        pipeline, stream = self._pipeline, self.choice.get("source")
        self.markers = self._given_markers or (stream and markers_name(stream))
        markers = parts.lsl_source(self.markers, is_markers=True) if source and self.markers else None
        pipeline.use(source, self._names_for)
        if pipeline.cues:
            pipeline.cues.follow(markers, pipeline.clock)

    def place(self, positions: Sequence[object]) -> None:
        """Start again with a position for each channel. One that has none is recorded, and not decoded."""
        if len(positions) != len(self.channels):
            return
        names = []
        for number, (position, channel) in enumerate(zip(positions, self.channels, strict=True), 1):
            found = electrode(str(position))
            if found["key"] and not found["place"]:
                raise InputError(f"Channel {number}: {position} is no 10-05 position, such as C3 or FC4.")
            names.append(found["short"] if found["place"] else f"AUX{number}" if is_eeg(channel) else channel)
        check_channel_list(names)
        self._pipeline.keep_learned()
        self._pipeline.start.check(names, "This montage")
        self._remembered[self._name] = {"channels": self.channels, "positions": names}
        write_json(self._path, {"format": FORMAT_VERSION, "amplifiers": self._remembered})
        self._ch_names = None
        self.choose(self.choice)

    def recover(self, error: InputError) -> str:
        """Go back to the choice, or on to the positions. Returns what the page is to say."""
        if not (isinstance(error, _Unplaced) or self._is_chosen_here):  # what the command line gave fails there
            raise error
        logger.warning("%s", error)
        if isinstance(error, _Unplaced):
            self.use(None)
            self.is_placing = True
            return ""
        self.choose({})
        return str(error)

    def offer(self) -> dict[str, Any]:
        """The streams in sight, and BrainFlow's boards. Each call keeps the search going."""
        if self._search and self._search.done():
            self._in_sight, self._search = self._search.result(), None
        self._search = self._search or in_background(_look_around)
        return self._in_sight

    def placing(self) -> dict[str, Any]:
        channels, reader, stored = self.channels, self._pipeline.reader, self._pipeline.start.stored
        info = reader and reader.info
        names = info.ch_names if info and not info.names_are_defaults and info.n_channels == len(channels) else None
        return {
            "channels": channels,
            "positions": [found["short"] if found["place"] else "" for found in map(electrode, names or ())],
            "defaults": channels if self._has_defaults else [],
            "best": stored.ch_names_ if stored else recommended_positions(sum(map(is_eeg, channels))),
            "has_model": bool(stored),
            "head": usual_positions(),
            "may_cancel": bool(reader),
        }

    @property
    def _name(self) -> str:
        return self.choice.get("source") or self.choice["board"]

    def _names_for(self, info: SignalInfo) -> Sequence[str] | None:
        """A board from the command line starts on its default names if it can, since there may be no page."""
        if not self.choice:  # the demo's
            return self._ch_names
        self.channels, self._has_defaults = list(info.ch_names or [""] * info.n_channels), info.names_are_defaults
        remembered = self._remembered.get(self._name, {})
        if remembered.get("channels") == self.channels:
            return self._ch_names or remembered["positions"]
        is_placed = not self._has_defaults and any(electrode(name)["place"] for name in self.channels)
        if is_placed or self._ch_names or self._pipeline.placed.montage:
            return self._ch_names
        with suppress(InputError):
            self._pipeline.start.check(info.ch_names or (), "")
            if not (self._has_defaults and self._is_chosen_here):
                return None
        raise _Unplaced("The electrodes' positions are not known. Give them on the page, or with `stream_channels=`.")


def _look_around() -> dict[str, Any]:
    streams = parts.streams_in_sight()
    try:
        boards = [[board.name, {key: OPTION_EXAMPLES[key] for key in board.needs}] for board in list_boards()]
    except InputError as error:
        return {"streams": streams, "boards": [], "no_boards": str(error)}
    return {"streams": streams, "boards": boards}


def _read_positions(path: Path) -> _Positions:
    if not path.exists():
        return {}
    with suppress(ValueError, KeyError, TypeError, msgspec.ValidationError):
        content = json.loads(path.read_bytes())
        amplifiers = msgspec.convert(content["amplifiers"], _Positions)
        is_whole = all(len(entry["channels"]) == len(entry["positions"]) for entry in amplifiers.values())
        if content["format"] == FORMAT_VERSION and is_whole:
            return amplifiers
    raise InputError(f"{path} is damaged, or from a later release. Delete it, and place the electrodes again.")
