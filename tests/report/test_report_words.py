import pytest

from bci_mtml.report import answer
from bci_mtml.report.results import scores_by_size
from bci_mtml.report.table import summary_table
from bci_mtml.report.wording import WIDTH
from tests.report.made_up import SETTINGS, alone, results


def said(table):
    _, main = answer.conclude(table, SETTINGS)
    return " ".join([main.headline(), main.confidence(), main.calibration_saved()])


def duel(bonus, **options):
    return results(skill={("mtml", None): bonus, ("ts-lr", None): 0}, **options)


def one_outlier():
    table = duel(0)
    table.loc[(table.method == "mtml") & (table.subject == "1"), "accuracy"] += 0.18
    return table


def only_surely_ahead_at_one_size():
    table = duel(0.1, sizes=[10, 20])
    table.loc[(table.method == "ts-lr") & (table.calibration == 20) & (table.subject < "4"), "accuracy"] += 0.15
    return table


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "phrases"),
    [
        (duel(-0.1), ["ts-lr wins, 10.0 points ahead of mtml", "ts-lr is ahead in 9", "No saving of"]),
        (one_outlier(), ["mtml leads ts-lr by 2.0 points, but the lead is not certain", "ahead in 1 of 9"]),
        (duel(0), ["are level", "p = 1.000", "No saving of calibration is shown"]),
        (duel(0.1, subjects="123"), ["too few subjects", "no corrected p can fall below 0.250"]),
        (duel(0.1, sizes=[10]), ["cannot be told", "Add larger training sizes"]),
        (duel(0.1, sizes=[10, 20]), ["saves more than 10 calibration trials"]),
        (duel(0.1, sizes=[10, 20], subjects="123"), ["more than 10 calibration trials is not shown", "p = 0.250)"]),
        (one_outlier(), ["about 5 calibration trials is not shown"]),
        (only_surely_ahead_at_one_size(), ["mtml wins", "not certainly ahead of ts-lr with 20 trials"]),
        (
            results(skill={("csp", None): 0.2, ("mdm", None): 0.1, ("ts-lr", None): 0, ("mtml", None): -0.1}),
            ["csp is 10.0 points ahead of mdm"],
        ),
        *(
            (
                results(skill={("mtml", None): 0.1, ("ts-lr", None): 0, (peer, None): 0.06}),
                [f"mtml saves about 10 calibration trials a subject: {peer} needs about 20"],
            )
            for peer in ("ts-lr-pooled", "ts-lr-bands", "ts-lr-transfer-bands", "ts-lr-transfer-public")
        ),
        (
            results(skill={("ts-lr-transfer", None): 0.1, ("ts-lr", None): 0}),
            ["ts-lr-transfer saves about 25 calibration trials a subject: ts-lr needs"],
        ),
        (
            duel(0.1).assign(code=lambda rows: rows.method, method=lambda rows: "my " + rows.method),
            ["my mtml saves about 25 calibration trials a subject: my ts-lr needs"],
        ),
        (results(skill={("mdm", None): 0}), ["nothing to compare", "neither ts-lr nor a variant of it"]),
    ],
)
def test_the_answer_says_what_the_data_allows(table, phrases):
    text = said(table)
    assert [phrase for phrase in phrases if phrase not in text] == []


@pytest.mark.slow
@pytest.mark.parametrize(("decoder", "peer"), [("mtml", "ts-lr-pooled"), ("mtml-public", "ts-lr-transfer-public")])
def test_the_decoder_is_tested_against_the_others_and_a_baseline_with_its_cohort_is_advised(decoder, peer):
    def advice(*others, without_cohort="ts-lr"):
        table = results(skill={(name, None): 0 for name in others} | {(decoder, None): 0.1})
        sizes = scores_by_size(alone(table, without_cohort))
        assert answer.reference_variant(sizes, [*others, decoder]) == decoder
        return answer.Conclusion(sizes, sizes[0], decoder).missing_baselines()

    assert f"run ts-lr-run-centred and {peer} too" in advice("ts-lr")
    assert advice("ts-lr", "ts-lr-run-centred", peer) == advice("csp") == ""
    assert advice("ts-lr", without_cohort=None) == ""


def test_the_answer_is_for_the_smallest_size_that_every_method_has():
    table = duel(0.1, sizes=[0, 10, 50])
    assert "With 10 labelled trials" in said(table[(table.method != "ts-lr") | (table.calibration > 0)])


def test_the_table_gives_mean_spread_and_subjects():
    lines = summary_table(results("bca", sizes=[10]), SETTINGS).splitlines()
    assert lines[2] == "Calibration size 10 (10 training trials a subject, 3 subjects, 2 splits, chance 50.0)"
    assert lines[3].split() == ["method", "mean", "sd", "balanced", "AUC", "kappa", "|", "b", "c", "a"]
    assert lines[4].split() == ["mtml", "64.0", "12.5", "63.0", "74.0", "0.28", "|", "51.5", "64.0", "76.5"]


@pytest.mark.parametrize(("n_subjects", "expected"), [(25, "participant-24"), (109, "median")])
def test_the_table_stays_readable_with_many_subjects(n_subjects, expected):
    text = summary_table(results([f"participant-{n}" for n in range(n_subjects)], sizes=[10]), SETTINGS)
    assert expected in text and max(map(len, text.splitlines())) <= WIDTH and text.count("\n") < 40


def test_the_table_marks_simulated_incomplete_and_absent_results():
    text = summary_table(results(sizes=[10]).iloc[1:], SETTINGS | {"simulated": True})
    assert "cohort.npz (simulated)" in text and "mtml *" in text
    assert "no method gave a result" in summary_table(results(sizes=[]), SETTINGS)


def test_no_method_wins_unless_it_is_surely_ahead_of_all_that_it_was_tested_against():
    table = results("123456789", [10], {("mtml", None): 0.1, ("ts-lr", None): 0.08, ("csp", None): 0.05}, splits=1)
    table.loc[table.method == "csp", "accuracy"] += [0.15, -0.15] * 4 + [0]
    sizes = scores_by_size(table)
    headline = answer.Conclusion(sizes, sizes[0], "mtml").headline()
    assert headline == "mtml is 2.0 points ahead of ts-lr, but not certainly ahead of csp"


def test_calibration_saved_is_measured_against_every_variant_of_the_plain_baseline():
    from bci_mtml.evaluation.registry import METHODS

    assert list(answer.BASELINES) == [name for name in METHODS if name.startswith("ts-lr")]
