"""Work that runs beside the signal."""

import sys
import threading
import warnings

import numpy as np
import pytest

from bci_mtml.cli.main import Interrupts
from bci_mtml.decoder.channel_subset import Refits
from bci_mtml.online import OnlineDecoder
from bci_mtml.online.start_model import PublicCohort
from bci_mtml.utils.background import in_background


def test_decisions_go_on_during_the_refit_for_a_bad_channel_and_end_as_without_delay(personal, signal, monkeypatch):
    signal[4, 500:] = 0
    settings = {"smoothing": 0}
    may_finish = threading.Event()
    refit = Refits._refit
    monkeypatch.setattr("bci_mtml.decoder.channel_subset._SECONDS_A_WINDOW", 0)
    monkeypatch.setattr(Refits, "_refit", lambda *given: may_finish.wait(30) and refit(*given))
    online = OnlineDecoder(personal, **settings)
    while not online._model.session._refits._pending:
        assert online.n_samples < 3000
        online.push(signal[:, online.n_samples :][:, :16])
    bad = online.push(signal[:, online.n_samples :][:, :64])
    assert [(decision.channels, decision.fault) for decision in bad] == [(("C3",), None)] * 4
    assert not online._model.session._refits._pending.head.done()
    may_finish.set()
    last = online.push(signal[:, online.n_samples :])[-1]
    monkeypatch.setattr(Refits, "when_ready", Refits.now)
    np.testing.assert_allclose(last.probabilities, OnlineDecoder(personal, **settings).push(signal)[-1].probabilities)


@pytest.mark.parametrize("is_main_program", [True, False])
def test_the_command_leaves_without_a_fit_that_goes_on(is_main_program, monkeypatch):
    """A daemon thread inside a C++ library would abort the process, and any other would keep it waiting."""
    exits = []
    may_finish = threading.Event()
    monkeypatch.setattr("bci_mtml.cli.main._CLEAN_UP_SECONDS", 0.01)
    monkeypatch.setattr("os._exit", exits.append)
    monkeypatch.setattr("signal.getsignal", lambda _: None)  # so that no handler is installed
    is_daemon = in_background(lambda: may_finish.wait(30) and threading.current_thread().daemon)
    assert Interrupts(is_main_program).leave(130) == 130
    may_finish.set()
    assert exits == [130] * is_main_program and is_daemon.result() is False


def test_a_background_fit_of_the_public_cohort_leaves_the_warning_filters_alone(physionet, tmp_path, monkeypatch):
    def fit():
        return PublicCohort(2).fit(["C3", "C4"], ["left_hand", "right_hand"])

    fit()  # libraries add filters as they are imported
    callers = []
    enter = warnings.catch_warnings.__enter__
    monkeypatch.setenv("BCI_MTML_CACHE", str(tmp_path))
    monkeypatch.setattr(
        warnings.catch_warnings,
        "__enter__",
        lambda self: callers.append(sys._getframe(1).f_globals["__name__"]) or enter(self),
    )
    in_background(fit).result()
    assert not [name for name in callers if name.startswith("bci_mtml")]
