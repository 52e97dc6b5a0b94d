import os
from pathlib import Path

import mne_bids
import pytest

from bci_mtml.cli.main import main
from tests.datasets.eeg_files import save, small_raw, write_competition_gdf


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BCI_MTML_CACHE", str(tmp_path / "cache"))
    save(small_raw(), Path("a.vhdr"))
    save(small_raw(seed=1), Path("b.edf"))
    write_competition_gdf(Path("c.gdf"), ["C3", "Cz", "C4"], [1, 2], lead=2, hidden=[0])
    Path("labels.txt").write_text("1 2")
    Path("list.csv").write_text("file,subject,labels\na.vhdr,1\nb.edf,2\nc.gdf,3,labels.txt")


def assert_refused(line, out, capsys):
    before = Path(out).read_bytes()
    assert main([*line.split(), "--out", str(out)]) == 2
    assert f"{out} would overwrite an input" in capsys.readouterr().err
    assert Path(out).read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["", "--no-cache"])
@pytest.mark.parametrize("command", ["fit", "calibrate model", "predict model"])
def test_no_output_replaces_a_file_of_a_manifest_or_the_model(command, cache, capsys):
    assert main(["fit", "list.csv", "--subjects", "1", "--out", "model"]) == 0
    os.link("b.edf", "other-name")
    for out in ["list.csv", "a.vhdr", "a.eeg", "a.vmrk", "b.edf", "labels.txt", "other-name", *command.split()[1:]]:
        assert_refused(f"{command} list.csv --subjects 1 {cache}", out, capsys)


def test_no_output_replaces_a_bids_sidecar(capsys):
    place = mne_bids.BIDSPath("01", task="mi", root="bids", datatype="eeg")
    mne_bids.write_raw_bids(small_raw(), place, allow_preload=True, format="BrainVision", verbose="error")
    for out in [path for path in Path("bids").rglob("*.*") if path.is_file()]:
        assert_refused("fit bids", out, capsys)
    assert_refused(f"fit {place.fpath}", next(Path("bids").rglob("*_events.tsv")), capsys)


def test_a_figure_does_not_replace_the_model(capsys):
    assert main(["fit", "a.vhdr", "--out", "shared-patterns.svg"]) == 0
    assert main(["inspect", "shared-patterns.svg", "--out", "."]) == 2
    assert "would overwrite an input" in capsys.readouterr().err


def test_an_earlier_output_beside_the_recording_is_no_input(capsys):
    for line in ["fit a.vhdr --out a.bci", "predict a.bci a.vhdr --out a.csv"] * 2:
        assert main(line.split()) == 0
    assert "Classes: Comment/T1 (2), Comment/T2 (2)" in capsys.readouterr().out
