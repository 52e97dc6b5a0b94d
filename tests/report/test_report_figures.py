import numpy as np
import pytest
from scipy import stats

from bci_mtml.evaluation.registry import METHODS
from bci_mtml.evaluation.vector_study import VECTOR_METHODS
from bci_mtml.report.curves import confusion_figure, rank_figure, session_figure, size_figure
from bci_mtml.report.drawing import method_styles
from bci_mtml.report.patterns import pattern_figures
from bci_mtml.report.results import scores_by_size
from tests.report.made_up import CHANNELS, patterns, results


def test_curves_draw_the_means_as_accuracy_or_error():
    lines = {line.get_label(): line for line in size_figure(results()).axes[0].lines}
    np.testing.assert_allclose(lines["ts-lr"].get_xydata(), [[10, 54], [30, 62], [50, 70]])
    by_rank = rank_figure(results(sizes=[10]), error=True).axes[0]
    np.testing.assert_allclose(by_rank.lines[-1].get_xydata(), [[2, 56], [6, 42]])
    assert by_rank.lines[-1].get_color() == lines["mt-lrbml (rank 2)"].get_color()
    assert size_figure(results(sizes=[10])) is None


def test_a_band_reaches_one_standard_error_within_subjects():
    table = results("abc", [10, 30], {("mtml", None): 0})  # whose subjects differ by a constant
    gains = {"a": 0, "b": 0.02, "c": 0.1}
    table["accuracy"] += table.subject.map(gains) * (table.calibration == 30)
    (band,) = size_figure(table).axes[0].collections
    corners, error = band.get_paths()[0].vertices, 100 * stats.sem(list(gains.values())) / np.sqrt(2)
    np.testing.assert_allclose(np.unique(corners[corners[:, 0] == 10, 1]), [54 - error, 54 + error])


def test_the_session_curve_is_the_mean_over_subjects_of_the_latest_trials():
    table = results("abc", [0, 5], {("mtml", None): 0}, splits=1)
    assert session_figure(table) is None
    table["hits"] = [[0] * 10 + [1] * 10, [1] * 20, [0] * 12] * 2
    panels = session_figure(table.assign(n_test=table.hits.map(len))).axes
    curve = dict(panels[0].lines[0].get_xydata())
    assert curve == pytest.approx({5: 100 / 3, 10: 100 / 3, 15: 75, 20: 100})
    assert [axes.get_title() for axes in panels] == ["0 labels", "5 labels"]


def test_a_method_has_its_own_colour_whatever_else_is_run():
    def styles(*names):
        return method_styles(results("a", [10], {(name, None): 0 for name in names}))

    names = [*dict.fromkeys([*METHODS, *VECTOR_METHODS]), "mine.py:pipeline", "mine.py:other"]
    together = styles(*names)
    assert len({style["color"] for style in together.values()}) == len(names)
    assert [name for name, style in together.items() if "markerfacecolor" in style] == names[-2:]  # users' are hollow
    assert all(styles(name) == {name: together[name]} for name in ("csp", "mine.py:other"))
    assert method_styles(results("a", [10], {("ours", None): 0}).assign(code="mtml"))["ours"] == together["mtml"]


def test_maps_keep_their_sign_and_size_on_one_labelled_scale():
    model = patterns(["1"])
    model.shared = np.outer([-2, 0.5], [name == "C4" for name in CHANNELS])
    *maps, bar = pattern_figures(model)["shared-patterns"].axes
    strong, weak = (axes.images[0] for axes in maps)
    assert strong.get_clim() == weak.get_clim() == bar.get_ylim() and sum(bar.get_ylim()) == 0
    assert np.nanmin(strong.get_array()) == pytest.approx(-4 * np.nanmax(weak.get_array()))
    red, _, blue, _ = strong.to_rgba(-2.0)
    assert blue > red and "dB" in bar.get_ylabel()


def test_a_change_on_all_channels_is_told_apart_so_that_each_hand_shows_over_the_other_hemisphere():
    model = patterns(["1"])
    left = np.array([{"C4": -0.2, "EEG C3-REF": 0.2}.get(name, 0) for name in CHANNELS]) - 0.5
    model.shared = np.array([left, -left])
    for axes, is_on_the_right in zip(pattern_figures(model)["shared-patterns"].axes, [True, False], strict=False):
        image = axes.images[0].get_array()
        assert np.nanmin(image) == pytest.approx(-0.2, abs=0.06)  # the interpolation overshoots
        assert (np.unravel_index(np.nanargmin(image), image.shape)[1] > image.shape[1] / 2) == is_on_the_right
        assert axes.get_xlabel() == f"all channels: {'−' if is_on_the_right else '+'}0.50 dB"


def test_confusion_rows_are_the_true_classes():
    table = results(sizes=[10], skill={("mtml", None): 0})
    table["confusion"] = [[[9, 1], [20, 20]]] * len(table)
    figure = confusion_figure(scores_by_size(table)[0], ["left", "right"], simulated=False)
    np.testing.assert_allclose(figure.axes[0].images[0].get_array(), [[90, 10], [50, 50]])


def test_a_pattern_at_c3_is_drawn_on_the_left_whatever_else_is_there():
    model = patterns(["1"], ("EOG", *CHANNELS), k=1)
    model.shared = np.array([[name == "EEG C3-REF" for name in model.ch_names]], dtype=float)
    model.personal *= 0
    figures = pattern_figures(model)
    image = figures["shared-patterns"].axes[0].images[0].get_array()
    assert np.unravel_index(np.nanargmax(image), image.shape)[1] < 0.4 * image.shape[1]
    assert "1 channel" in figures["shared-patterns"].get_supxlabel()
    assert figures["shared-patterns"].axes[0].get_title() == "class 0"
    assert "subject-likeness" not in figures


def test_one_row_of_electrodes_makes_a_map():
    figures = pattern_figures(patterns(["1"], ("C3", "C1", "Cz", "C2", "C4"), k=1))
    assert np.isfinite(figures["shared-patterns"].axes[0].images[0].get_array()).any()


@pytest.mark.slow
@pytest.mark.parametrize("names", [None, ("C3", "Cz", "C4"), tuple("abcdefgh")])
def test_channels_without_places_are_drawn_as_bars(names):
    figure = pattern_figures(patterns(ch_names=names, k=1))["shared-patterns"]
    assert not figure.axes[0].images and "Bars by channel" in figure.get_supxlabel()


@pytest.mark.slow
def test_a_large_cohort_says_whom_it_shows():
    figures = pattern_figures(patterns([str(number) for number in range(109)], None, k=1))
    assert "The first 12 of 109" in figures["personal-patterns"].get_supxlabel()
    assert figures["subject-likeness"].axes[0].images[0].get_array().shape == (109, 109)
