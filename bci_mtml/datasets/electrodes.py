"""Where electrodes lie on the head: what a cap covers, and the map from a cohort's channels to a user's."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

from bci_mtml.datasets.channels import bank_labels, channel_key, channel_keys, repeated
from bci_mtml.datasets.names import listing
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.types import Array

Positions = Mapping[str, ArrayLike]  # by channel name, in metres; x points right, y to the nose and z up
Channels = Sequence[str] | Mapping[str, ArrayLike | None]  # names, or each name with its position if it is known
_MOTOR_STRIP = ("C5", "C3", "C1", "Cz", "C2", "C4", "C6")
# In metres. From C3, the first reaches FC3, CP3, C1 and C5, and the second FC1, FC5, CP1 and CP5 too.
_OVER, NEAR = 0.045, 0.055
_NEAR_COHORT = 0.03  # farther from all of the cohort's electrodes, a spline is a guess
_SAME_PLACE = 0.035  # conventions and caps put one name this far apart
CENTRE, _RADIUS = np.array([0.0, -0.017, 0.003]), 0.097  # of the sphere through the template's scalp
_FEWEST_FOR_SPHERE = 8
FEWEST_FOR_AVERAGE = 5  # channels; with fewer, the dimension that an average reference removes is too much to lose
_LEAST_NEW = 0.2  # of a channel's weights, the share that the channels served before it must leave unexplained
# MNE's montages whose labels only count the electrodes, smallest first: their banks, and how many each bank has.
_LAYOUTS = {
    "biosemi128": ("ABCD", 32),
    "biosemi160": ("ABCDE", 32),
    "biosemi256": ("ABCDEFGH", 32),
    "GSN-HydroCel-32": ("E", 32),
    "GSN-HydroCel-65_1.0": ("E", 64),
    "GSN-HydroCel-129": ("E", 128),
    "GSN-HydroCel-257": ("E", 256),
}
_DENSE, _MOST_OF_DENSE = 128, 0.8  # a dense cap may lack some electrodes; E1 to E60 could be any amplifier's
# Measured by benchmarks/electrodes.py; docs/live.md has the figures.
RECOMMENDED_POSITIONS = {
    3: ("C3", "Cz", "C4"),
    4: ("FC3", "FC4", "C3", "C4"),
    8: ("FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz"),
    16: ("FC3", "FC1", "FC2", "FC4", "C5", "C3", "C1", "Cz", "C2", "C4", "C6", "CP3", "CP1", "CP2", "CP4", "Pz"),
}
_HAND_AREAS = ("C3", "C4")
_MISSED = {
    ("C3",): "on the left (at C3), so imagined movements of the right hand",
    ("C4",): "on the right (at C4), so imagined movements of the left hand",
    _HAND_AREAS: "on either side (at C3 and C4), so imagined movements",
}


@dataclass(frozen=True, kw_only=True)
class CapMap:
    names: tuple[str, ...]  # those of the user's channels that the cohort can serve
    mixing: Array  # (names, the cohort's channels), of full row rank
    average_reference: bool  # whether both sides are then to be taken to it, since amplifiers differ in theirs
    notices: list[str]


def cap_map(
    wanted: Sequence[str] | None,
    wanted_positions: Positions,
    found: Sequence[str],
    found_positions: Positions,
    title: str,
) -> CapMap:
    """From the channels `found` in the cohort called `title` to the user's, which are the same if `wanted` is None.

    An electrode is the cohort's own, or else a spherical spline through those. `C3-C1` is the difference of two.
    A channel is left out if it has no place near the cohort's cap, or if it is nearly a mixture of the others: so
    are most of a cap that is denser than the cohort's, and the pair that closes a loop of pairs.
    """
    if not found:
        raise InputError(f"The channels of {title} have no names. Add `ch_names` to it.")
    if wanted is None:
        wanted, wanted_positions = found, found_positions
    user, cohort = Cap.of(wanted, wanted_positions), Cap.of(found, found_positions)
    poles = {name: _poles(name, user, cohort) for name in wanted}
    weights, gaps = _electrode_weights({key for keys in poles.values() for key in keys}, user, cohort)
    rows = {
        name: weights[keys[0]] - sum(weights[key] for key in keys[1:])
        for name, keys in poles.items()
        if weights.keys() >= set(keys)
    }
    pairs = [name for name in rows if len(_poles(name, user)) == 2]
    # A few pairs must not keep a whole cap from the average reference.
    stray = pairs if len(rows) - len(pairs) >= max(FEWEST_FOR_AVERAGE, len(pairs)) else []
    gap_of = {name: sum(gaps[key] for key in poles[name]) for name in rows if name not in stray}
    served = _independent({name: rows[name] for name in sorted(gap_of, key=gap_of.__getitem__)})
    if len(names := tuple(name for name in wanted if name in served)) < 2:
        raise InputError(
            f"Under two of the electrodes {listing(wanted)} are in {title} or near its own. Give them the same names, "
            "or give their positions (`montage=`)."
        )
    reasons = {
        f"are not in {title}, nor known to lie near its electrodes": [name for name in wanted if name not in rows],
        "are bipolar, unlike the others": stray,
        f"add nothing to the others that {title} can tell": [name for name in gap_of if name not in served],
    }
    notices = [f"The channels {listing(out)} {reason}; they are left out." for reason, out in reasons.items() if out]
    average_reference = len(names) >= FEWEST_FOR_AVERAGE and served.isdisjoint(pairs)
    mixing = np.array([rows[name] for name in names])
    return CapMap(names=names, mixing=mixing, average_reference=average_reference, notices=notices)


def layout_positions(names: Sequence[str]) -> dict[str, Array]:
    """By name, if the names as a whole are those of one of MNE's numbered layouts. A1 to B32 fit several."""
    keys = {name: re.sub(r"(?<=^[A-H])0+", "", key) for name, key in zip(names, channel_keys(names), strict=True)}
    numbered = {key for key in keys.values() if re.fullmatch(r"[A-H]\d+", key)}
    for layout, (banks, count) in _LAYOUTS.items():
        labels = {f"{bank}{number}" for bank in banks for number in range(1, count + 1)}
        reference = {f"E{count + 1}"} if banks == "E" else set()  # EGI's, at the vertex
        least = len(labels) * (_MOST_OF_DENSE if len(labels) >= _DENSE else 1)
        if numbered <= labels | reference and len(numbered & labels) >= least:
            places = _layout(layout)
            vertex = dict.fromkeys([*reference, "VREF"], places["CZ"]) if reference else {}
            return {name: (places | vertex)[key] for name, key in keys.items() if key in places or key in vertex}
    return {}


def layout_directions(names: Sequence[str]) -> dict[str, Array]:
    """As `layout_positions`, but seen from the centre of the head."""
    return {name: place - CENTRE for name, place in _aligned_by_sphere(layout_positions(names)).items()}


@cache
def _layout(name: str) -> dict[str, Array]:
    import mne

    montage = mne.channels.transform_to_head(mne.channels.make_standard_montage(name))
    return {label.upper(): place for label, place in montage.get_positions()["ch_pos"].items()}


def placed(channels: Channels) -> tuple[tuple[str, ...], Positions]:
    places = channels.items() if isinstance(channels, Mapping) else ()
    return tuple(map(str, channels)), {str(name): place for name, place in places if place is not None}


def check_channel_list(names: Channels) -> None:
    if isinstance(names, str):
        raise InputError(f"Give the channels as a list of names, such as ['C3', 'Cz', 'C4'], not as {names!r}.")
    if twice := repeated(list(map(str, names))):
        raise InputError(f"The channels {' and '.join(twice)} are the same electrode. Name each once.")


def check_motor_cortex(names: Sequence[str], positions: Positions, title: str) -> None:
    """Electrodes with no position, no 10-05 name and no known layout are refused too."""
    if sum(distance < NEAR for distance in _distances_to(_MOTOR_STRIP, names, positions)) < 2:
        if bank_labels(names) and not (positions or layout_positions(names)):
            raise InputError(
                f"The labels {listing(names)} fit several of BioSemi's caps, so it is not known where they lie. Name "
                "the cap, such as biosemi64, or give a file of positions (`montage=`)."
            )
        raise InputError(
            f"To start from {title}, two or more electrodes must lie over the motor cortex, such as C3 and C4. These "
            f"are called {listing(names)}. Give their positions (`montage=`), give them their 10-05 names (a file's "
            "with `channel_names=`), or fit a model of your own."
        )


def _distances_to(sites: Sequence[str], names: Sequence[str], positions: Positions) -> list[float]:
    """Metres to the nearest of the 10-05 `sites`, from each electrode of the channels whose place is known."""
    cap, targets = Cap.of(names, positions), np.array([_template()[channel_key(site)] for site in sites])
    used = {key for name in names for key in _poles(name, cap)} & cap.places.keys()
    return [float(np.linalg.norm(targets - cap.places[key], axis=1).min()) for key in used]


@dataclass(frozen=True)
class Cap:
    keys: list[str]  # of its channels
    key_of: dict[str, str]  # by a channel's name
    places: dict[str, Array]  # of the electrodes, on the template's head
    standard: set[str]  # the electrodes that are what their 10-05 name says

    @classmethod
    def of(cls, names: Sequence[str], positions: Positions) -> "Cap":
        keys, template = channel_keys(names), _template()
        key_of = dict(zip(names, keys, strict=True))
        given = {key_of.get(name, channel_key(name)): np.asarray(place, float) for name, place in positions.items()}
        given = {key: place for key, place in given.items() if np.isfinite(place).all() and place.any()}
        given = given or {key_of[name]: place for name, place in layout_positions(names).items()}
        parts = {part for key in (*keys, *given) for part in key.split("-")}
        standard = (parts & template.keys()) - bank_labels(list(parts))
        if moved := _aligned_by_names(given, standard):
            standard -= {key for key in moved if key in standard and math.dist(moved[key], template[key]) > _SAME_PLACE}
        else:
            moved, standard = _aligned_by_sphere(given), standard - given.keys()
        return cls(keys, key_of, moved | {key: template[key] for key in standard}, standard)

    def shares(self, key: str, other: "Cap") -> bool:
        """Whether the `other` has a channel of this name, and means the same electrode by it."""
        if key not in other.keys or (key in self.standard) != (key in other.standard):
            return False
        is_placed = key in self.places and key in other.places
        return not is_placed or math.dist(self.places[key], other.places[key]) <= _SAME_PLACE


@cache
def _template() -> dict[str, Array]:
    """MNE's `colin27_1005`. Its file is read directly, since importing its reader would slow every command."""
    text = (files("mne") / "channels/data/montages/colin27_1005.elc").read_text(encoding="utf-8")
    millimetres, names = text.split("\nPositions\n")[1].split("Labels\n")
    places = np.array(millimetres.split(), float).reshape(-1, 3) / 1000
    return dict(zip(names.upper().split(), places, strict=True))


def _aligned_by_names(given: dict[str, Array], standard: set[str]) -> dict[str, Array]:
    """Shifted and scaled onto the template. Empty unless most have 10-05 names, and lie roughly as those say."""
    named = [key for key in given if key in standard]
    if 2 * len(named) <= len(given):
        return {}
    own, usual = np.array([given[key] for key in named]), np.array([_template()[key] for key in named])
    spread, usual_spread = own - own.mean(axis=0), usual - usual.mean(axis=0)
    scale = np.linalg.norm(usual_spread) / np.linalg.norm(spread) if spread.any() else 1.0
    misfit = np.median(np.linalg.norm(scale * spread - usual_spread, axis=1))
    if misfit > 0.4 * np.median(np.linalg.norm(usual_spread, axis=1)):
        return {}
    return {key: usual.mean(axis=0) + scale * (place - own.mean(axis=0)) for key, place in given.items()}


def _aligned_by_sphere(given: dict[str, Array]) -> dict[str, Array]:
    """Each in the direction that it has from the centre of its own head."""
    if not given:
        return {}
    points = np.array(list(given.values()))
    fit, _, rank, _ = np.linalg.lstsq(np.c_[2 * points, np.ones(len(points))], (points**2).sum(axis=1))
    centre = fit[:3]
    if len(points) < _FEWEST_FOR_SPHERE or rank < 4:  # too few to show the head's size, so it is taken to be usual
        heights = np.sqrt(np.maximum(_RADIUS**2 - (points[:, :2] ** 2).sum(axis=1), 0))
        centre = np.array([0, 0, np.mean(points[:, 2] - heights)])
    return dict(zip(given, CENTRE + _on_sphere(points - centre), strict=True))


def _on_sphere(points: Array) -> Array:
    return _RADIUS * points / np.linalg.norm(points, axis=-1, keepdims=True)


def _poles(name: str, cap: Cap, cohort: Cap | None = None) -> list[str]:
    """The two electrodes of a bipolar channel, unless the `cohort` has that very channel; otherwise the one."""
    key = cap.key_of[name]
    parts = key.split("-")
    known = [*cap.places, *(cohort.keys if cohort else ())]
    is_pair = len(parts) == 2 and all(part in known for part in parts)
    return parts if is_pair and not (cohort and key in cohort.keys) else [key]


def _electrode_weights(keys: set[str], user: Cap, cohort: Cap) -> tuple[dict[str, Array], dict[str, float]]:
    """For each electrode that can be served: its weights on the cohort's channels, and metres to the nearest."""
    identity = np.eye(len(cohort.keys))
    weights = {key: identity[cohort.keys.index(key)] for key in keys if user.shares(key, cohort)}
    gaps = dict.fromkeys(weights, 0.0)
    lacking = sorted(keys & user.places.keys() - weights.keys())
    placed = [index for index, key in enumerate(cohort.keys) if key in cohort.places]
    if lacking and placed:
        sources = _on_sphere(np.array([cohort.places[cohort.keys[index]] for index in placed]) - CENTRE)
        targets = _on_sphere(np.array([user.places[key] for key in lacking]) - CENTRE)
        nearest = np.linalg.norm(targets[:, None] - sources, axis=2).min(axis=1)
        for key, row, gap in zip(lacking, _splines(sources, targets) @ identity[placed], nearest, strict=True):
            if gap < _NEAR_COHORT:
                weights[key], gaps[key] = row, gap
    return weights, gaps


def _splines(sources: Array, targets: Array) -> Array:
    """(targets, sources): MNE's spherical splines, between points on a sphere about the origin."""
    import mne

    places = {str(index): place for index, place in enumerate([*sources, *targets])}
    info = mne.create_info(list(places), 1.0, "eeg")
    raw = mne.io.RawArray(np.eye(len(places), len(sources)), info, verbose="error")
    raw.set_montage(mne.channels.make_dig_montage(places, coord_frame="head"), verbose="error")
    raw.info["bads"] = list(places)[len(sources) :]
    return raw.interpolate_bads(origin=(0, 0, 0), verbose="error").get_data()[len(sources) :]


def _independent(rows: dict[str, Array]) -> set[str]:
    """Gram-Schmidt in the order given, passing over each row that adds too little."""
    kept: dict[str, Array] = {}
    for name, row in rows.items():
        basis = np.reshape(list(kept.values()), (-1, len(row)))
        new = row - basis @ row @ basis
        if np.linalg.norm(new) > _LEAST_NEW * np.linalg.norm(row):
            kept[name] = new / np.linalg.norm(new)
    return set(kept)


def recommended_positions(count: int) -> tuple[str, ...]:
    """The largest set that `count` electrodes can fill. Further ones may go anywhere near it."""
    fitting = [size for size in RECOMMENDED_POSITIONS if size <= count]
    return RECOMMENDED_POSITIONS[max(fitting)] if fitting else _HAND_AREAS


def coverage_warning(names: Sequence[str]) -> str | None:
    """A few sentences for the user if the hand's area of the motor cortex lacks an electrode on either side."""
    advice = f"With {len(names)} electrodes, use {', '.join(recommended_positions(len(names)))}."
    if not _distances_to(_MOTOR_STRIP, names, {}):
        return f"No channel is named after a position, so it is not known if they cover the motor cortex. {advice}"
    for limit, problem, outcome in (
        (NEAR, "No electrode lies over", "hardly show"),
        (_OVER, "The electrodes reach only the edge of", "show faintly, if at all"),
    ):
        if missed := tuple(site for site in _HAND_AREAS if min(_distances_to([site], names, {})) >= limit):
            return f"{problem} the motor cortex {_MISSED[missed]} will {outcome}. {advice}"
    return None
