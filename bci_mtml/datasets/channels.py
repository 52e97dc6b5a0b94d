"""Channel names: which are EEG, and matching them whatever their order, case or decoration."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from bci_mtml.utils.errors import InputError
from bci_mtml.utils.validation import group_name

_PREFIX = re.compile(r"^EEG[\s:_.-]+(?=\S)")
_REFERENCE = re.compile(r"(?<=\w)[\s:_-]+(REF|LE|AVG|AV|CAR|A1|A2|M1|M2)$")
_OLD_NAMES = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}
_STIMULUS = re.compile(
    r"((sti|stim|stimulus|status|trig|trigger|trg|marker|event)s?[\W_\d]*)+(channel|code|in|value(int)?)?$", re.I
)
_OTHER_SIGNAL = re.compile(
    r"eog|emg|ecg|ekg|^(eeg\W+)?([hv]eo|[lr]oc$|exg\d|gsr|eda|erg|resp|temp(\d|$|erature)|plet"
    r"|acc|gyro|aux|misc|[xyz]_dir|s[ap]o2|ppg|pulse|photic|dc\d|q[0-3]$|mag[\W_]?[xyz]|(mot|pow|pm)\.|analog)"
    # What a headset reports about itself.
    r"|counter|interpolated|time[\W_]?stamp|battery|quality|impedance|validation|marker|packet|package|index"
    r"|(?<![a-z])(cq|eq|imp|rssi|sync)(?![a-z])",
    re.I,
)
_ELECTRODE = re.compile(
    r"(?<![a-z\d])([a-z]{0,3}\d+h?|[a-z]{1,3}z|(eeg|chan|elec)\w*|[lr](m|pa)|ref|nose)(?![a-z\d])|ear(?![a-z])|mastoid",
    re.I,
)
_NUMBERED = re.compile(r"[A-H]\d+")
_ONLY_BIOSEMI = re.compile(r"A([3-9]|\d\d)|[BD]\d+|C([7-9]|\d\d)")


def is_stimulus(channel: str) -> bool:
    return bool(_STIMULUS.match(channel.strip()))


def is_eeg(channel: str) -> bool:
    """False if the name gives the channel away: most formats store no type, so MNE calls them all EEG."""
    return not is_stimulus(channel) and not _OTHER_SIGNAL.search(channel.strip())


def electrodes(names: Sequence[str]) -> list[str]:
    """Where most names are like `C3`, `E12` or `Channel 4`, only those: no list knows every headset's extras."""
    usual = [name for name in names if _ELECTRODE.search(name)]
    return usual if 2 * len(usual) >= len(names) and len(usual) > 1 else list(names)


@lru_cache(4096)
def channel_key(name: str) -> str:
    """What `C3`, `c3..`, `EEG C3` and `EEG C3-REF` have in common. A pair such as `EEG T3-T5` gives `T7-P7`."""
    bare = _REFERENCE.sub("", _PREFIX.sub("", group_name(name).strip().upper()))
    parts = (re.sub(r"[\s.]+", "", _PREFIX.sub("", part.strip())) for part in bare.split("-"))
    return "-".join(_OLD_NAMES.get(part, part) for part in parts)


def repeated(names: Sequence[str]) -> list[str]:
    """Those that mean the same electrode as another."""
    counts = Counter(map(channel_key, names))
    return [name for name in names if counts[channel_key(name)] > 1]


def without_reference(names: Sequence[str]) -> list[str]:
    """`EEG C3-Fpz` and `EEG C4-Fpz` are C3 and C4, if most electrodes name that one reference. Other pairs stay."""
    eeg = {name: channel_key(name).partition("-") for name in electrodes(list(filter(is_eeg, names)))}
    reference, count = (Counter(parts[2] for parts in eeg.values()).most_common(1) or [("", 0)])[0]
    if not reference or count < 2 or 3 * count <= 2 * len(eeg):
        return list(names)
    taken = set(map(channel_key, names))
    bare = {name: own for name, (own, _, other) in eeg.items() if other == reference and own not in taken}
    return [re.sub(r"(?<=[A-Z])Z$", "z", bare[name]).replace("FP", "Fp") if name in bare else name for name in names]


def channel_keys(names: Sequence[str]) -> list[str]:
    """As `channel_key`, and without a reference that they have in common."""
    return list(map(channel_key, without_reference(names)))


def bank_labels(names: Sequence[str]) -> set[str]:
    """The keys that count BioSemi's wires, A1 to H32, if the cap is labelled so. Its C3 or F4 is then no position."""
    parts = {part for key in channel_keys(names) for part in key.split("-")}
    return set(filter(_NUMBERED.fullmatch, parts)) if any(map(_ONLY_BIOSEMI.fullmatch, parts)) else set()


def check_same_naming(wanted: Sequence[str], found: Sequence[str], where: str) -> None:
    """Refuses to take BioSemi's C3 for that of the 10-20 system, or the reverse."""
    for banks, others in ((wanted, found), (found, wanted)):
        alike = bank_labels(banks).intersection(keys := channel_keys(others))
        if alike and not bank_labels(others) and any(re.fullmatch(r"(FC|CP|[OPT])\d+|[FCP]+Z", key) for key in keys):
            raise InputError(
                f"{where} and the channels that it must match are named in two ways: by BioSemi's labels and by the "
                f"10-20 system. {', '.join(sorted(alike))} are other electrodes in each. Use data of the same cap, or "
                "start from a cohort, which is brought to any cap."
            )


def match_channels(wanted: Sequence[str], found: Sequence[str], where: str) -> list[int]:
    """The position in `found` of each wanted channel. `where` names the data in errors."""
    if list(wanted) == list(found) and len(set(found)) == len(found):
        return list(range(len(found)))
    candidates = _candidates(wanted, found)
    if missing := [name for name in wanted if not candidates[name]]:
        raise InputError(
            f"{where} lacks the channel{'s' * (len(missing) > 1)} {', '.join(missing)}. "
            f"It has {', '.join(found)}. Rename its channels, or use only those that all the data has "
            "(`channels=`; a model must be fitted with them)."
        )
    picks = []
    for name in wanted:
        matches = [index for index in candidates[name] if found[index] == name] or candidates[name]
        if len(matches) > 1:
            twins = " and ".join(repr(found[index]) for index in matches)
            raise InputError(f"{where}: both {twins} could be the channel {name}. Rename or remove one.")
        picks += matches
    return picks


def present_channels(wanted: Sequence[str], found: Sequence[str], where: str) -> tuple[str, ...]:
    """Those of `wanted` that are among `found`, which must be two or more."""
    check_same_naming(wanted, found, where)
    if len(present := tuple(filter(_candidates(wanted, found).get, wanted))) < 2:
        raise InputError(
            f"{where} has {f'only {present[0]}' if present else 'none'} of the channels {', '.join(wanted)}, and two "
            f"are needed. Its usable channels are {', '.join(found)}. Give the same electrodes the same names."
        )
    return present


def _candidates(wanted: Sequence[str], found: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for index, (name, bare) in enumerate(zip(found, channel_keys(found), strict=True)):
        for key in {channel_key(name), bare}:
            positions.setdefault(key, []).append(index)
    keys = zip(wanted, channel_keys(wanted), strict=True)
    return {name: positions.get(channel_key(name)) or positions.get(bare, []) for name, bare in keys}
