"""Choosing the amplifier on the page, and saying where on the head each of its channels lies."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bci_mtml.datasets.channels import is_eeg
from bci_mtml.datasets.electrodes import check_channel_list, recommended_positions
from bci_mtml.online import listening as parts
from bci_mtml.online.boards import OPTION_EXAMPLES, list_boards, parse_board_options
from bci_mtml.online.live.views import electrode, usual_positions
from bci_mtml.online.pipeline import Pipeline
from bci_mtml.online.reader import MarkerCues, markers_name
from bci_mtml.online.recorder import write_json
from bci_mtml.online.source import Chunk, SignalInfo, Source
from bci_mtml.utils.background import in_background
from bci_mtml.utils.errors import InputError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1  # of the file of positions


class _Unplaced(InputError):
    """The source works, but its channels' positions have to be asked for."""


@dataclass
class _PlacedSource:
    """`source`, under the positions that are `remembered` for just these channels. `info` is what it says itself."""

    source: Source
    remembered: Mapping[str, Any]
    check: Callable[[SignalInfo], None]
    info: SignalInfo | None = None

    @property
    def title(self) -> str:
        return self.source.title

    @property
    def channels(self) -> list[str]:
        return list(self.info.ch_names or [""] * self.info.n_channels) if self.info else []

    def open(self) -> SignalInfo:
        self.info = self.source.open()
        if self.remembered.get("channels") == self.channels:
            return replace(self.info, ch_names=tuple(self.remembered["positions"]), names_are_defaults=False)
        self.check(self.info)
        return self.info

    def read(self) -> Chunk | None:
        return self.source.read()

    def close(self) -> None:
        self.source.close()


class Amplifier:
    """`choice` names a `source`, or a `board` with its `options`. It is empty while the page offers them.

    `path` is the file of positions. `ch_names` and `markers_name` are from the command line, and suit any choice.
    """

    def __init__(
        self, pipeline: Pipeline, cues: MarkerCues, path: Path, ch_names: Sequence[str] | None, markers: str | None
    ) -> None:
        self.choice: dict[str, Any] = {}
        self.is_chosen_here = self.is_placing = False
        self.markers = self._given_markers = markers
        self._pipeline = pipeline
        self._cues = cues
        self._path = path
        self._ch_names = ch_names
        self._remembered = _read_positions(path)
        self._source: _PlacedSource | None = None
        self._in_sight: dict[str, Any] = {"streams": [], "boards": [], "no_boards": ""}
        self._search: Future[dict[str, Any]] | None = None

    def choose(self, choice: Mapping[str, Any], is_here: bool = True) -> None:
        stream, board = choice.get("source"), choice.get("board")
        options, remembered = parse_board_options(choice.get("options", ())), self._remembered.get(str(stream or board))
        source = parts.open_source(stream, board, options, self._pipeline.clock) if choice else None
        self._source = _PlacedSource(source, remembered or {}, self._check_positions) if source else None
        self.choice, self.is_chosen_here, self.is_placing = dict(choice), is_here, False
        self.use(self._source, stream)

    def use(self, source: Source | None, stream: str | None = None) -> None:
        """`stream` is the source's name, if it is an LSL stream."""
        self.markers = self._given_markers or (stream and markers_name(stream))
        markers = parts.lsl_source(self.markers, is_markers=True) if source and self.markers else None
        self._pipeline.use(source, self._ch_names)
        self._cues.follow(markers, self._pipeline.clock)

    @property
    def can_place(self) -> bool:
        return bool(self._source and self._source.info)

    def place(self, positions: Sequence[object]) -> None:
        """Start again with a position for each channel. One that has none is recorded, and not decoded."""
        if not self._source or len(positions) != len(channels := self._source.channels):
            return
        names = []
        for number, (position, channel) in enumerate(zip(positions, channels, strict=True), 1):
            found = electrode(str(position))
            if found["key"] and not found["place"]:
                raise InputError(f"Channel {number}: {position} is no 10-05 position, such as C3 or FC4.")
            names.append(found["short"] if found["place"] else f"AUX{number}" if is_eeg(channel) else channel)
        check_channel_list(names)
        self._pipeline.keep_learned()
        self._pipeline.start.check(names, "This montage")
        name = self.choice.get("source") or self.choice["board"]
        self._remembered[name] = {"channels": channels, "positions": names}
        write_json(self._path, {"format": FORMAT_VERSION, "amplifiers": self._remembered})
        self._ch_names = None
        self.choose(self.choice)

    def recover(self, error: InputError) -> str:
        """Go back to the choice, or on to the positions. Returns what the page is to say."""
        if isinstance(error, _Unplaced):
            self.use(None)
            self.is_placing = True
            logger.warning("%s", error)
            return ""
        if not self.is_chosen_here:  # what was given on the command line fails there
            raise error
        logger.warning("%s", error)
        self.choose({})
        return str(error)

    def offer(self) -> dict[str, Any]:
        """The streams in sight, and BrainFlow's boards. Each call keeps the search going."""
        if self._search and self._search.done():
            self._in_sight, self._search = self._search.result(), None
        self._search = self._search or in_background(_look_around)
        return self._in_sight

    def placing(self) -> dict[str, Any]:
        assert self._source
        channels, reader = self._source.channels, self._pipeline.reader
        info = reader and reader.info
        names = info.ch_names if info and not info.names_are_defaults else None
        names = names if len(names or ()) == len(channels) else None
        start = self._pipeline.start
        return {
            "channels": channels,
            "positions": [found["short"] if found["place"] else "" for found in map(electrode, names or ())],
            "defaults": channels if self._source.info and self._source.info.names_are_defaults else [],
            "best": start.stored.ch_names_ if start.stored else recommended_positions(sum(map(is_eeg, channels))),
            "has_model": bool(start.stored),
            "head": usual_positions(),
            "is_needed": not reader,
        }

    def _check_positions(self, info: SignalInfo) -> None:
        """A board from the command line starts on its default names if it can, since there may be no page."""
        names = info.ch_names or ()
        if self._ch_names or self._pipeline.placed.montage:
            return
        if not (info.names_are_defaults or not any(electrode(name)["place"] for name in names)):
            return
        with suppress(InputError):
            self._pipeline.start.check(names, "")
            if not (info.names_are_defaults and self.is_chosen_here):
                return
        raise _Unplaced("The electrodes' positions are not known. Give them on the page, or with `stream_channels=`.")


def _look_around() -> dict[str, Any]:
    found = {"streams": parts.streams_in_sight(), "boards": [], "no_boards": ""}
    try:
        return found | {
            "boards": [[one.name, {key: OPTION_EXAMPLES[key] for key in one.needs}] for one in list_boards()]
        }
    except InputError as error:
        return found | {"no_boards": str(error)}


def _read_positions(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        lists = [(entry["channels"], entry["positions"]) for entry in content["amplifiers"].values()]
        if content["format"] == FORMAT_VERSION and all(
            len(one) == len([*map(str.strip, other)]) for one, other in lists
        ):
            return content["amplifiers"]
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InputError(f"{path} is damaged, or from a later release. Delete it, and place the electrodes again.")
