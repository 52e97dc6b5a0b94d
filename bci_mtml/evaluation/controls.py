"""Whether the decoder's held-out answers in a session come from the motor cortex, or rest on something else."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax

from bci_mtml.datasets.electrodes import Cap
from bci_mtml.datasets.preparation import Preparation
from bci_mtml.datasets.trials import Trials, rows_by
from bci_mtml.decoder.channel_check import SignalWarning
from bci_mtml.decoder.multitask import MultitaskDecoder
from bci_mtml.evaluation.recordings import LEAD_SECONDS, Session
from bci_mtml.report.desynchronisation import stratified_folds
from bci_mtml.utils.background import in_threads
from bci_mtml.utils.errors import InputError, ignoring
from bci_mtml.utils.scorecard import ALPHA, Scorecard
from bci_mtml.utils.spd import map_eigenvalues, to_vectors
from bci_mtml.utils.types import Array

CONTROLS = {
    "before_cue": "the signal before the cue",
    "eyes": "the electrodes nearest the eyes",
    "muscle": "fast activity at the edge of the cap",
    "occipital": "the back of the head",
    "order": "the sequence of the cues",
}
COLUMNS = [
    *("subject", "session", "n_trials", "imagery_auc", *(f"{name}_auc" for name in CONTROLS), "verdict", "reason"),
    *("condition", "nth_session", "chance_bound", "motor_channels_auc", "eyes_in_band_auc", "folds", "note"),
]
_MOST_FOLDS = 5
_FEWEST_TRIALS = 5  # of a class
_MUSCLE_BAND = (35.0, 95.0)
_FILTERED_OUT = 1e-3  # of the power density in the decoder's band
_SLOW_BAND = (0.2, 3.0)
_SLOW_FILTERED_OUT = 0.1  # as above; unfiltered EEG has over 5
_GAZE = (0.2, 1.5)  # seconds after the cue
_BLOCK = 3  # trials of one class in a row, on average; random cues of two classes have 2
_SHRINKAGE = 1e-3
_PENALTY, _NEWTON_STEPS = 0.01, 15
_Z = float(ndtri(1 - ALPHA))

Features = Callable[[Array], Array]  # from a mask of the training trials, a vector for every trial


def check(session: Session) -> dict[str, Any]:
    """The session's row of `COLUMNS`. A score that was not tested is missing."""
    trials = session.trials
    row: dict[str, Any] = {"subject": str(trials.subject[0]), "session": str(trials.session[0]), "verdict": "none"}
    row |= {"n_trials": len(trials), "condition": session.condition, "nth_session": session.nth, "note": ""}
    _, y, counts = np.unique(trials.y, return_inverse=True, return_counts=True)
    if len(counts) < 2 or counts.min() < _FEWEST_TRIALS:
        needs = f"{_FEWEST_TRIALS} trials of each of two or more classes"
        return row | {"reason": f"Nothing was scored: that needs {needs}."}
    folds, row["folds"] = _folds(y, trials.run)
    try:
        with ignoring(category=SignalWarning):  # the table of recordings has them
            scores = {"imagery": _held_out(partial(_decoded, trials), folds)}
    except InputError as error:
        return row | {"reason": f"Nothing was scored. {error}"}
    for name, features in _features(session, y).items():
        scores[name] = _held_out(partial(_regressed, features, y), folds)
    aucs = {name: _auc(y, values) for name, values in scores.items()}
    row |= {f"{name}_auc": round(auc, 4) for name, auc in aucs.items()} | {"chance_bound": round(auc_bound(y), 4)}
    verdict, reason = _verdict(y, scores, aucs)
    if aucs.get("eyes", 0) > auc_bound(y) and "eyes (" not in reason:
        row["note"] = "Slow waves near the eyes tell the classes, and a model of the waveform would profit from them."
    # The reason for suspicion names no control but those that raise it.
    return row | {"verdict": verdict, "reason": f"{reason} {row['note'] * (verdict != 'suspect')}".strip()}


def auc_bound(y: Array, inflation: float = 2) -> float:
    """The AUC that guessing exceeds one time in twenty.

    Cross-validation up to doubles Mann and Whitney's variance: each of two trials helps to score the other.
    """
    counts = np.bincount(y)
    variance = np.mean((len(y) + 1) / (12 * counts * (len(y) - counts))) / (len(counts) - 1)
    return float(0.5 + _Z * np.sqrt(inflation * variance))


def _auc(y: Array, scores: Array) -> float:
    return Scorecard(y, scores.argmax(axis=1), scores.shape[1], scores).auc or 0.0


def _folds(y: Array, runs: Array) -> tuple[Array, str]:
    """Each trial's. Whole runs are held out if every class is in several; or else stretches of each class's trials."""
    if (count := min(_MOST_FOLDS, *(len(set(runs[y == label])) for label in set(y)))) > 1:
        folds = stratified_folds(y, count, runs)
        if all(np.bincount(y[folds != fold], minlength=y.max() + 1).min() > 1 for fold in set(folds)):
            return folds, f"{len(set(folds))} by run"
    return stratified_folds(y, _MOST_FOLDS), f"{_MOST_FOLDS} by time"


def _held_out(score: Callable[[Array], Array], folds: Array) -> Array:
    """From a mask of the training trials, `score` gives those of the others."""
    scores = np.concatenate(in_threads(score, [folds != fold for fold in np.unique(folds)]))
    return scores[folds.argsort(kind="stable").argsort()]


def _decoded(trials: Trials, train: Array) -> Array:
    return MultitaskDecoder().fit(trials.select(train)).predict_proba(trials.select(~train).without_labels())


def _regressed(features: Features, y: Array, train: Array) -> Array:
    """Ridge regression on the classes, with a penalty of the vectors' mean squared length, so nothing is tuned."""
    vectors = features(train)
    targets = np.eye(y.max() + 1)[y[train]]
    vectors = vectors - (targets / targets.sum(axis=0)).mean(axis=1) @ vectors[train]
    products = vectors @ vectors[train].T
    penalty = np.trace(products[train]) / len(targets) or 1.0
    weights = np.linalg.solve(products[train] + penalty * np.eye(len(targets)), targets - targets.mean(axis=0))
    return products[~train] @ weights


def _tangent(covariances: Array, train: Array) -> Array:
    mean = covariances[train].mean(axis=0)
    floor = _SHRINKAGE * np.median(np.diag(mean)) * np.eye(len(mean))
    whitener = map_eigenvalues(mean + floor, lambda values: values**-0.5)
    return to_vectors(map_eigenvalues(whitener @ (covariances + floor) @ whitener, np.log))


def _features(session: Session, y: Array) -> dict[str, Features]:
    """For each control that the cap and the file can supply, and for the two scores that they are weighed with."""
    trials, unfiltered = session.trials, session.unfiltered
    found: dict[str, Features] = {}
    if trials.in_recording_order or unfiltered:
        sequence = _sequence(y, trials.run)
        found["order"] = lambda _: sequence
    if not (unfiltered and trials.sfreq and trials.preparation):
        return found
    sfreq, band, window = trials.sfreq, trials.preparation.band, trials.preparation.window
    regions = _regions(session)

    def during(start: float, stop: float, region: str) -> Array:
        first, last = (max(0, round((time + LEAD_SECONDS) * sfreq)) for time in (start, stop))
        return unfiltered.X[..., first:last].take(regions[region], axis=1)

    if regions["all"]:
        found["before_cue"] = partial(_tangent, *_band_covariances(during(-LEAD_SECONDS, 0, "all"), sfreq, band))
    for name, region in {"motor_channels": "motor", "occipital": "back", "eyes_in_band": "eyes"}.items():
        if regions[region]:
            part = trials.X.take(regions[region], axis=1)
            found[name] = partial(_tangent, part @ part.mT)
    if regions["edge"] and sfreq / 2 > _MUSCLE_BAND[0] + 5 and window[1] > 0:
        fast, usual = _band_covariances(during(*window, "edge"), sfreq, _MUSCLE_BAND, band)
        if _ratio(fast, usual) > _FILTERED_OUT:
            found["muscle"] = partial(_tangent, fast)
    if regions["eyes"]:
        eyes = unfiltered.X.take(regions["eyes"], axis=1)
        if _ratio(*_band_covariances(eyes, sfreq, _SLOW_BAND, Preparation.band)) > _SLOW_FILTERED_OUT:
            found["eyes"] = partial(_whitened, during(*_GAZE, "eyes").mean(axis=2) - eyes.mean(axis=2))
    return found


def _ratio(covariances: Array, usual: Array) -> float:
    return float(np.median(np.einsum("nii->ni", covariances) / np.einsum("nii->ni", usual)))


def _whitened(vectors: Array, train: Array) -> Array:
    """Blinks are far larger than a glance to the side."""
    spread = np.atleast_2d(np.cov(vectors[train].T))
    return vectors @ map_eigenvalues(spread, lambda values: (values + 0.01 * values.mean()) ** -0.5)


def _regions(session: Session) -> dict[str, list[int]]:
    """By place on the template head, in metres. Noisy channels stay, since the noise may be the confound."""
    names = session.trials.ch_names or ()
    cap = Cap.of(names, session.trials.positions)
    _, front, up = np.array([cap.places.get(cap.key_of[name], np.full(3, np.nan)) for name in names]).T
    is_live = np.array([session.bad.get(name) != "flat" for name in names]) & session.trials.X.any(axis=(0, 2))
    masks = {
        "all": is_live,
        "motor": (front > -0.055) & (front < 0.03) & (up > 0.045),  # FC3 to CP4
        "eyes": (front > 0.035) & (up < 0.025),  # Fp, AF7, F7 and their like
        "edge": up < 0.015,  # the ring through Fpz, T7 and Oz, and below it
        "back": (front < -0.09) | ((front < -0.065) & (up < 0.015)),  # PO, O, P7 and P8
    }
    return {name: np.flatnonzero(mask & is_live).tolist() for name, mask in masks.items()}


def _band_covariances(epochs: Array, sfreq: float, *bands: tuple[float, float]) -> Iterator[Array]:
    """From each window's own spectrum, so that nothing leaks in from beside it. The mains are left out."""
    hertz = np.fft.rfftfreq(epochs.shape[2], 1 / sfreq)
    place = np.arange(epochs.shape[2]) / epochs.shape[2]
    tukey = np.sin(2 * np.pi * np.minimum(place, 1 - place).clip(max=0.25)) ** 2
    spectra = np.fft.rfft((epochs - epochs.mean(axis=2, keepdims=True)) * tukey)
    for low, high in bands:
        wanted = (hertz >= low) & (hertz <= high) & (np.abs(np.abs(hertz - 55) - 5) > 2)
        parts = spectra.compress(wanted, axis=2).view(float)  # real and imaginary ones
        yield parts @ parts.mT / max(wanted.sum(), 1)


def _sequence(y: Array, runs: Array) -> Array:
    """What is known of a trial with no signal: the two cues before it, and how far its run and session have come."""
    cues = np.eye(y.max() + 1)[y] - 1 / (y.max() + 1)
    earlier = np.zeros((len(y), 2, cues.shape[1]))
    progress = np.linspace(-0.5, 0.5, len(y))[:, None].repeat(2, axis=1)
    for rows in rows_by([runs]).values():
        earlier[rows[1:], 0], earlier[rows[2:], 1] = cues[rows[:-1]], cues[rows[:-2]] / 2
        progress[rows, 0] = np.linspace(-0.5, 0.5, len(rows))
    return np.c_[earlier.reshape(len(y), -1), progress]


def _tells_beyond(y: Array, scores: Array, control: Array) -> bool:
    """A one-sided score test: whether `scores` still tell the classes in a logistic model that has the control's."""
    control = (control - control.mean(axis=0)) / (control.std() or 1)
    known = np.c_[np.ones(len(y)), control]
    expected = _logistic(known, y)
    weights = np.sqrt((expected * (1 - expected)).sum(axis=1, keepdims=True))
    rest = scores - known @ np.linalg.lstsq(weights * known, weights * scores, rcond=1e-8)[0]
    rest -= (expected * rest).sum(axis=1, keepdims=True)
    return bool(rest[np.arange(len(y)), y].sum() > _Z * np.sqrt((expected * rest**2).sum()))


def _logistic(known: Array, y: Array) -> Array:
    """The probabilities of a lightly penalised logistic model, by Newton's method."""
    classes = np.eye(y.max() + 1)
    weights = np.zeros((len(classes), known.shape[1]))
    for _ in range(_NEWTON_STEPS):
        expected = softmax(known @ weights.T, axis=1)
        slope = (classes[y] - expected).T @ known - _PENALTY * weights
        curvature = np.einsum("nab,ni,nj->aibj", expected[..., None] * (classes - expected[:, None]), known, known)
        curvature = curvature.reshape(weights.size, -1) + _PENALTY * np.eye(weights.size)
        weights += np.linalg.solve(curvature, slope.ravel()).reshape(weights.shape)
    return softmax(known @ weights.T, axis=1)


def _rests_on_blocks(y: Array, scores: Array) -> bool:
    """A block's trials share whatever drifts, so they count as one."""
    starts = np.flatnonzero(np.diff(y, prepend=-1))
    if len(y) < _BLOCK * len(starts):
        return False
    means = np.add.reduceat(scores, starts) / np.diff(starts, append=len(y))[:, None]
    return _auc(y[starts], means) <= auc_bound(y[starts])


def _verdict(y: Array, scores: dict[str, Array], aucs: dict[str, float]) -> tuple[str, str]:
    bound = auc_bound(y)
    imagery, motor = aucs["imagery"], aucs.get("motor_channels")
    if imagery <= bound:
        return "none", f"The decoder's AUC of {imagery:.2f} is within chance, which reaches {min(bound, 1):.2f}."

    def beyond(name: str, other: str) -> bool:
        return _tells_beyond(y, scores[name], scores[other])

    def explains(name: str) -> bool:
        # A doubt needs less evidence than a finding, so the bound is the plain one.
        if aucs.get(name, 0) <= auc_bound(y, inflation=1):
            return False
        is_spent = not beyond("imagery", name)
        if motor is None:
            return is_spent
        if not beyond("motor_channels", name):
            return is_spent or name != "order"
        # The motor channels carry more than the control. The decoder may still have taken the control's part.
        return (motor < aucs[name] and name != "order") or (is_spent and beyond("imagery", "motor_channels"))

    doubts = {name: explains(name) for name in CONTROLS}
    doubts["eyes"] = aucs.get("eyes", 0) > bound and explains("eyes_in_band")
    doubts["order"] |= "order" in aucs and _rests_on_blocks(y, scores["imagery"])
    told = f"The decoder's AUC of {imagery:.2f}"
    if named := [f"{name} ({text}, {aucs[name]:.2f})" for name, text in CONTROLS.items() if doubts[name]]:
        return "suspect", f"{told} may rest on {' and '.join(named)}."
    if motor is not None and motor <= auc_bound(y, inflation=1):
        return "none", f"{told} is above chance, but the channels over the motor cortex do not carry it ({motor:.2f})."
    carried = "" if motor is None else f", the channels over the motor cortex carry it ({motor:.2f})"
    untested = ", ".join(name for name in CONTROLS if name not in aucs)
    reason = f"{told} is above chance{carried}, and no tested control accounts for it."
    return "motor", reason + f" Not tested: {untested}." * bool(untested)
