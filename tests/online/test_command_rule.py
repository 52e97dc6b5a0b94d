"""The rule for commands, on scores that are made up."""

import json
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.signal import lfilter
from scipy.special import softmax
from scipy.stats import norm

from bci_mtml import InputError
from bci_mtml.online.commands import CommandRule, RestLevel, Selector, SequentialTest

STEP = 0.125
CLASSES = ("rest", "L", "R")
REST, LEFT, RIGHT = np.eye(3) * [0, 1.5, 1.5]
DEVIATIONS = arrays(float, st.tuples(st.integers(1, 40), st.integers(1, 4)), elements=st.floats(-10, 10))


def said(scores, rule=None, threshold=0):
    """A letter a window: a dot at rest, a question mark if unsure, or the command."""
    selector = Selector(0, rule or CommandRule(CLASSES, "rest", 2, 2))
    choices = [selector(softmax(row), row, STEP, threshold) for row in np.array(scores)]
    return "".join({"rest": ".", "unsure": "?"}.get(status) or CLASSES[best] for _, best, status in choices)


def n_commands(letters):
    return sum(letter != "." for letter, _ in groupby(letters))


def wandering(seconds, spread=0.16, length=16, seed=0):
    """Rest as overlapping windows see it: the mean of the last `length` independent values."""
    noise = np.random.default_rng(seed).normal(0, spread, (round(seconds / STEP) + length, 3))
    return lfilter(np.ones(length) / length**0.5, 1, noise, axis=0)[length:]


def strongest_change(deviations, before, after):
    """The log-likelihood ratio of the likeliest moment at which the mean changed, found by trying each."""
    ratios = norm.logpdf(deviations, after) - norm.logpdf(deviations, before)
    return STEP * max(ratios[moment:].sum() for moment in range(len(ratios)))


@pytest.mark.parametrize("accepted", [0.5, 2, 10])
def test_the_recursion_is_a_likelihood_ratio_test_over_all_moments_of_change(accepted):
    test = SequentialTest(1, accepted)
    since = 0
    n_changes = 0
    meant, held = 2 * test.reference, 2 * 0.85 * test.reference
    deviations = test.reference + wandering(40, spread=1.5, length=4)[:, 0]
    for index, deviation in enumerate(deviations):
        was_running = test.running is not None
        recent = deviations[since : index + 1]
        test.update(np.array([deviation]), STEP)
        if was_running:
            changes = strongest_change(recent, held, 0) >= 0.125 * held
        else:
            changes = strongest_change(recent, 0, meant) >= 0.4 * meant
        assert (test.running is not None) == (was_running != changes)
        since = index + 1 if changes else since
        n_changes = n_changes + changes
    assert n_changes > 10


@given(DEVIATIONS, st.floats(0.1, 60), st.floats(0.01, 2))
def test_evidence_is_a_share_and_whole_only_for_the_running_command(rows, accepted, elapsed):
    test = SequentialTest(rows.shape[1], accepted)
    for row in rows:
        before = test.running
        test.update(row, elapsed)
        assert ((test.evidence >= 0) & (test.evidence <= 1)).all()
        assert np.flatnonzero(test.evidence == 1).tolist() == ([] if test.running is None else [test.running])
        assert test.running in (None, before) or row[test.running] > test.reference


@given(st.integers(0, 99), st.floats(-5, 5))
def test_neither_the_order_of_the_classes_nor_a_constant_in_their_scores_matters(seed, constant):
    scores = wandering(8, spread=0.5, seed=seed)
    reordered = CommandRule(("R", "rest", "L"), "rest", 2, 2)
    letters = []
    for row in scores[:, [2, 0, 1]] + constant:
        reordered.update(row, STEP)
        letters.append("." if reordered.test.running is None else reordered.commands[reordered.test.running])
    assert "".join(letters) == said(scores)


def test_a_command_starts_soon_outlasts_ten_seconds_and_ends_at_once():
    letters = said(np.r_[[REST] * 80, [LEFT] * 88, [REST] * 80] + wandering(31, spread=0.1))
    assert letters[:80] == "." * 80 and letters[82:168] == "L" * 86 and letters[169:] == "." * 79


def test_a_lasting_shift_stops_being_a_command_and_its_end_starts_no_other():
    assert said([REST] * 80 + [LEFT] * 400 + [REST] * 160)[400:] == "." * 240


def test_what_is_too_weak_to_start_a_command_can_hold_one():
    def running(*stretches):
        test = SequentialTest(2, 2)
        for shares in np.repeat(stretches, 16, axis=0):
            test.update(test.reference * shares, STEP)
        return test.running

    assert running([0.9, 0]) is None
    assert running([2, 0], [0.9, 0]) == running([2, 0], [2, 2.1]) == 0
    assert running([2, 0], [2, 3]) == 1
    assert running([2, 0], [0.7, 0]) is None


def test_a_small_difference_between_the_levels_is_ignored_and_a_large_one_is_not():
    level = RestLevel(["L", "R"], True, 2)
    level.noise = level.restlessness = 1
    level.means = np.array([5.5, 4.5])
    assert level.deviations(np.array([5.0, 5.0])).tolist() == [0, 0]
    level.means = np.array([9.0, 1.0])
    assert level.deviations(level.means).tolist() == [1, -1]


def test_a_strangers_first_scores_are_taken_for_rest():
    scores = [LEFT + RIGHT] * 40
    assert said(scores)[-1] != "." and said(scores, CommandRule(CLASSES, "rest", 2, 2, is_known=False)) == "." * 40


def test_the_threshold_applies_among_the_commands():
    assert said([REST] * 80 + [LEFT + 0.9 * RIGHT] * 4, threshold=0.6)[-1] == "?"
    assert said([REST] * 80 + [LEFT] * 4, threshold=0.7)[-1] == "L"


def test_accepting_fewer_false_commands_gives_fewer():
    counts = [n_commands(said(wandering(400), CommandRule(CLASSES, "rest", accepted, 2))) for accepted in (0.5, 2, 8)]
    assert counts[0] < counts[1] / 1.5 < counts[2] / 1.5**2


@pytest.mark.parametrize("step", [1, 4])
def test_the_noise_follows_the_scores_spread_at_any_step(step):
    def noise(spread):
        level = RestLevel(["a", "b", "c"], True, 2)
        for row in wandering(300, spread)[::step]:
            level.follow_noise(row, step * STEP)
        return level.noise

    assert [noise(0.1), noise(0.4)] == pytest.approx([0.1, 0.4], rel=0.2)


def seated(scores):
    rule = CommandRule(CLASSES, "rest", 2, 2)
    rule.sit_still(len(scores) * STEP)
    for row in scores:
        rule.update(row, STEP)
        assert rule.test.running is None
    assert rule.sitting is None
    return rule


def test_sitting_still_sets_the_level_of_a_rest_that_looks_like_a_command():
    scores = np.tile(LEFT, (360, 1))
    assert said(scores[240:]).count("L") > 40
    assert said(scores[240:], seated(scores[:240])) == "." * 120


def test_a_restless_person_gets_a_higher_bar_and_a_calm_one_the_lowest():
    drift = np.sin(np.arange(240) * STEP / 2)[:, None] * [0.7, 0, 0]
    assert seated(wandering(30) + drift).level.restlessness > 1.2
    assert seated(wandering(30, length=2)).level.restlessness == 1


def test_sitting_still_goes_on_until_it_has_seen_enough_sound_signal():
    rule = CommandRule(CLASSES, "rest", 2, 2)
    rule.sit_still(6)
    for scores in [None] * 8 + [REST]:
        rule.update(scores, 1)
    assert rule.sitting.progress == pytest.approx(5 / 6) and not rule.level.rested_seconds
    rule.update(REST, 1)
    assert rule.sitting is None and rule.level.rested_seconds == 6


def test_the_state_comes_back_through_json_in_any_order_of_commands():
    level = seated(wandering(30, spread=0.4) + LEFT).level
    restored = RestLevel(["R", "L"], True, 2)
    restored.restore(json.loads(json.dumps(level.state())))
    assert restored.state() == level.state()
    np.testing.assert_array_equal(restored.deviations(np.ones(2)), level.deviations(np.ones(2))[::-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "later release"),
        ({"levels": {"L": 0}}, "not for the commands L, R"),
        ({"levels": {"L": 0, "R": "1"}}, "out of range"),
        ({"noise": 0}, "out of range"),
        ({"restlessness": np.nan}, "out of range"),
        ({"rested_seconds": None}, "missing"),
    ],
)
def test_a_damaged_state_is_refused_whole(change, message):
    level = RestLevel(["L", "R"], True, 2)
    before = level.state()
    with pytest.raises(InputError, match=message):
        level.restore(before | {"levels": {"L": 1, "R": 1}} | change)
    assert level.state() == before
