import io
import logging
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest

from bci_mtml.online import Decision, OnlineDecoder
from bci_mtml.online.logs import StatusLog, TerminalView
from bci_mtml.online.source import Cue


def view_of(terminal, title, decoder):
    view = TerminalView(terminal, title)
    view.on_start(decoder, False)
    return closing(view)


def test_the_view_shows_bars_and_hands_messages_on(personal, monkeypatch):
    terminal = io.StringIO()
    log = io.StringIO()
    logger = logging.getLogger("bci_mtml")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(log)])
    sure = Decision(end=9, time=0, label="feet", status="ok", probabilities=np.array([0.7, 0.1, 0.1, 0.1]))
    with view_of(terminal, "A \x1b[2J title", OnlineDecoder(personal)) as view:
        logger.warning("Careful")
        view.on_cue(Cue("tongue", 0))
        view.on_decision(sure)
        assert not log.getvalue()
    shown = terminal.getvalue()
    assert f"> feet        {'#' * 35}{'.' * 15}  70%" in shown
    assert all(text in shown for text in ("Decision: feet", "Last cue: tongue", "Careful", "A ?[2J title"))
    assert shown.endswith("\x1b[?1049l") and log.getvalue() == "Careful\n"


def test_with_rest_the_bars_show_the_evidence_and_not_the_probabilities(personal):
    online = OnlineDecoder(personal, rest_seconds=10)
    online.sit_still(0)
    evidence = dict.fromkeys(online.commands, 0.0) | {"feet": 0.4}
    resting = Decision(end=9, time=0, label=None, status="rest", probabilities=np.eye(4)[0], evidence=evidence)
    with view_of(terminal := io.StringIO(), "", online) as view:
        view.on_decision(resting)
    assert f"feet        {'#' * 20}{'.' * 30}  40%" in terminal.getvalue() and "At rest" in terminal.getvalue()


def test_the_view_counts_the_seconds_until_the_first_decision(personal, signal):
    with view_of(terminal := io.StringIO(), "", online := OnlineDecoder(personal)) as view:
        assert not online.push(signal[:, :130])
        view.on_signal(None)
    assert "0:01 of signal" in terminal.getvalue()


def test_the_view_names_a_fault_and_shows_no_figures(personal):
    flat = Decision(end=0, time=0, label=None, status="saturated", probabilities=np.full(4, 0.25), channels=("C3",))
    with view_of(terminal := io.StringIO(), "", OnlineDecoder(personal)) as view:
        view.on_decision(flat)
    assert "No decision: a flat or clipped signal on C3" in terminal.getvalue()
    assert "%" not in terminal.getvalue()


def test_a_flickering_channel_and_a_changed_gain_are_told_once(personal, caplog):
    caplog.set_level(logging.INFO, "bci_mtml")
    status = StatusLog()
    even = np.full(4, 0.25)
    for second in range(30):
        bad = {"channels": ("C3",), "troubles": {"C3": "noisy"}, "gain": 24} if second in (1, 3, 5) else {}
        decision = Decision(end=second, time=second, label=None, status="rest", probabilities=even, **bad)
        status.on_decision(decision)
        if bad:
            with view_of(terminal := io.StringIO(), "", OnlineDecoder(personal)) as view:
                view.on_decision(decision)
    assert [message.split(".")[0] for message in caplog.messages] == [
        "The channel C3 is noisy",
        "The signal has a gain about 24 times the model's",
        "The channel C3 is good again",
    ]
    status.close()
    assert caplog.messages[-1] == "Decisions: 30 rest. Bad channels: C3 in 3."
    assert "At rest" in terminal.getvalue() and "Bad channels: C3 noisy" in terminal.getvalue()


def test_a_users_lsl_configuration_is_never_replaced(monkeypatch, tmp_path):
    lsl = Mock()
    environment = {"LSLAPICFG": "mine.cfg"}
    quieten = pytest.importorskip("bci_mtml.online.lsl").quieten
    monkeypatch.setattr("bci_mtml.online.lsl.lsl", lsl)
    monkeypatch.setattr("bci_mtml.online.lsl.os", Mock(environ=environment, path=Mock(expanduser=str)))
    monkeypatch.setattr("bci_mtml.online.lsl._CONFIG_FILES", [tmp_path / "lsl_api.cfg"])
    quieten()
    environment.clear()
    (tmp_path / "lsl_api.cfg").touch()
    quieten()
    lsl.set_config_content.assert_not_called()
    (tmp_path / "lsl_api.cfg").unlink()
    quieten()
    lsl.set_config_content.assert_called_once()
