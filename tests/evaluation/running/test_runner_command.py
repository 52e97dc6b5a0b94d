import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bci_mtml.cli.main import main


@pytest.mark.slow
def test_the_command_gives_the_same_results_on_two_cores(tmp_path, blank_figures):
    command = "evaluate demo --methods mtml,ts-lr --subjects 1,2,3 --sessions 1 --train-ratio 0.3 --splits 2"
    tables = []
    for jobs in "12":
        assert main([*command.split(), "--jobs", jobs, "--out", str(tmp_path / jobs)]) == 0
        tables.append(pd.read_csv(tmp_path / jobs / "results.csv").drop(columns="fit_seconds"))
    assert len(tables[0]) == 12
    assert_frame_equal(*tables, check_exact=True)
