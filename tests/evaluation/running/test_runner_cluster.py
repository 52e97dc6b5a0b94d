"""A real Dask scheduler and real workers, each a process that listens on loopback only."""

import json
import logging
import multiprocessing
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from pandas.testing import assert_frame_equal

import bci_mtml
from bci_mtml.evaluation import workers
from bci_mtml.evaluation.runner import run_study
from bci_mtml.utils.errors import InputError
from tests.evaluation.running.dask_command import run_dask
from tests.evaluation.running.toy_study import ToyStudy, wait_for
from tests.evaluation.user_files import evaluate_without_report

pytest.importorskip("distributed")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def context():
    """Importing the libraries takes seconds, so one new process does it and the others are forked from that one."""
    context = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    context.set_forkserver_preload(["dask.cli", "distributed", "bci_mtml.evaluation.main"])
    return context


@pytest.fixture
def cluster(context, tmp_path):
    processes = []

    def start(*arguments):
        processes.append(context.Process(target=run_dask, args=(tmp_path, *arguments, *LOOPBACK)))
        processes[-1].start()
        return processes[-1]

    def add_worker():
        return start("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)

    card = tmp_path / "scheduler.json"
    try:
        scheduler = start("scheduler", "--port", "0", "--scheduler-file", card)
        wait_for(lambda: card.exists() and card.read_text().endswith("\n}"))
        address = json.loads(card.read_text())["address"]
        yield SimpleNamespace(address=address, scheduler=scheduler, add_worker=add_worker)
    finally:
        for process in processes:
            process.kill()
            process.join()


@pytest.mark.slow
def test_a_killed_worker_loses_nothing(cluster, tmp_path, monkeypatch):
    study = ToyStudy(tmp_path)
    (tmp_path / "hold").touch()
    first = cluster.add_worker()  # Alone, so it takes the only copy of the study with it.
    with ThreadPoolExecutor() as background:
        running = background.submit(run_study, study, tmp_path / "dask", scheduler=cluster.address)
        try:
            assert study.held_process() == first.pid
            second = cluster.add_worker()
            first.kill()
            first.join()
        finally:
            (tmp_path / "hold").unlink()
        assert running.result(timeout=90).failures == []
    assert {int(call[2]) for call in study.calls()} == {first.pid, second.pid}
    run_study(study, tmp_path / "serial")
    assert (tmp_path / "dask/results.csv").read_bytes() == (tmp_path / "serial/results.csv").read_bytes()

    monkeypatch.setattr(bci_mtml, "__version__", "0.0")
    with pytest.raises(InputError, match="same environment"):
        run_study(study, tmp_path / "mixed", scheduler=cluster.address)


@pytest.mark.slow
def test_workers_need_none_of_the_users_files(cluster, home):
    cluster.add_worker()  # in another folder
    methods = "mine.py:Nearest,mine:Told,mine.py:forest"
    remote, here = (bci_mtml.evaluate("a.npz", methods, splits=1, scheduler=at) for at in (cluster.address, None))
    assert len(remote) == 9
    assert_frame_equal(remote.drop(columns="fit_seconds"), here.drop(columns="fit_seconds"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:lbfgs")
def test_another_process_resumes_without_redoing_anything(context, home, caplog):
    methods = "mine.py:Pipeline,mine:Told,mine.py:Locked"
    first = context.Process(target=evaluate_without_report, args=(methods,))
    first.start()
    first.join()
    assert first.exitcode == 0
    with caplog.at_level(logging.INFO, "bci_mtml"):
        evaluate_without_report(methods)
    assert "6 of 6 fits are already done" in caplog.text


@pytest.mark.slow
def test_a_job_that_kills_its_workers_is_a_failure(cluster, tmp_path):
    (tmp_path / "crash").touch()
    for _ in range(3):
        cluster.add_worker()
    outcome = run_study(ToyStudy(tmp_path), tmp_path / "out", scheduler=cluster.address)
    assert any(one.unit == "split 5" and "died" in one.message for one in outcome.failures)
    assert len(outcome.results) == 3 * (12 - len(outcome.failures)) > 0


@pytest.mark.slow
def test_a_lost_scheduler_ends_the_run_and_keeps_its_work(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 2.0)
    study, out = ToyStudy(tmp_path), tmp_path / "out"
    (tmp_path / "hold").touch()
    cluster.add_worker()
    cluster.add_worker()
    with ThreadPoolExecutor() as background:
        running = background.submit(run_study, study, out, scheduler=cluster.address)
        try:
            wait_for(lambda: any(out.glob("parts/*.json")))
        finally:
            cluster.scheduler.kill()
        with pytest.raises(ConnectionError, match="same command resumes"):
            running.result(timeout=90)
    assert 0 < len(list(out.glob("parts/*.json"))) < 12


@pytest.mark.slow
@pytest.mark.parametrize("listens", [False, True])
def test_an_address_without_a_scheduler_is_refused(tmp_path, monkeypatch, listens):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.3)
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        if listens:
            mute.listen()
        address = f"tcp://127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            run_study(ToyStudy(tmp_path), tmp_path / "out", scheduler=address)


def test_a_missing_extra_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install .*cluster"):
        run_study(ToyStudy(tmp_path), tmp_path / "out", scheduler="never used")
