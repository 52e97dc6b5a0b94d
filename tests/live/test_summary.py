import pytest
from scipy.stats import binomtest

from bci_mtml.online.live.session_log import Score
from bci_mtml.online.live.summary import summarise

TWO = ("left", "right")


def scores(right, n_trials):
    return [Score(TWO[index % 2], TWO[(index + (index >= right)) % 2], TWO) for index in range(n_trials)]


def test_the_bound_is_the_least_accuracy_that_a_binomial_test_accepts():
    for n_trials, bound in enumerate(summarise(scores(30, 60), TWO)["bound"], 1):
        accepted = [k for k in range(n_trials + 1) if binomtest(k, n_trials, alternative="greater").pvalue <= 0.05]
        assert bound * n_trials == pytest.approx(min(accepted, default=n_trials + 1))


@pytest.mark.parametrize(
    ("right", "n_trials", "headline"),
    [
        (0, 0, "No trials yet"),
        (19, 19, "Too few trials to tell"),
        (14, 20, "No control yet"),
        (15, 20, "You have control"),
        (26, 40, "You have some control"),
        (28, 40, "You have control"),
    ],
)
def test_the_verdict(right, n_trials, headline):
    assert summarise(scores(right, n_trials), TWO)["headline"] == headline


def test_always_giving_the_commonest_answer_is_not_control():
    summary = summarise([Score("left", "left", TWO)] * 36 + [Score("right", "left", TWO)] * 4, TWO)
    assert (summary["headline"], summary["chance"], summary["confusion"]) == ("No control yet", 0.9, [[36, 0], [4, 0]])


def test_trials_among_other_classes_are_kept_apart():
    summary = summarise([Score("left", "feet", (*TWO, "feet")), *scores(1, 2)], TWO)
    assert (summary["accuracy"], summary["others"]) == ([1, 0.5], 1)
