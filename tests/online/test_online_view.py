import io
import logging
from unittest.mock import Mock

import numpy as np

from bci_mtml.online import Decision, OnlineDecoder
from bci_mtml.online.decision import Fault
from bci_mtml.online.journal import Journal
from bci_mtml.online.lsl import quieten
from bci_mtml.online.view import LiveView


def test_the_view_shows_bars_and_hands_messages_on(personal, monkeypatch):
    terminal, log, logger = io.StringIO(), io.StringIO(), logging.getLogger("bci_mtml")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(log)])
    sure = Decision(end=9, time=0, label="feet", status="ok", probabilities=np.array([0.7, 0.1, 0.1, 0.1]))
    with LiveView(terminal, "A \x1b[2J title", OnlineDecoder(personal)) as view:
        logger.warning("Careful")
        view.draw(sure, "tongue")
        assert not log.getvalue()
    shown = terminal.getvalue()
    assert f"> feet        {'#' * 35}{'.' * 15}  70%" in shown
    assert all(text in shown for text in ("Decision: feet", "Last cue: tongue", "Careful", "A ?[2J title"))
    assert shown.endswith("\x1b[?1049l") and log.getvalue() == "Careful\n"


def test_the_view_names_a_fault_and_shows_no_figures(personal):
    with LiveView(terminal := io.StringIO(), "", OnlineDecoder(personal)) as view:
        view.draw(Decision.at_fault(Fault("saturated", ("C3",)), 0, 0, 4), None)
    assert "No decision: a flat or clipped signal on C3" in terminal.getvalue()
    assert "%" not in terminal.getvalue()


def test_a_flickering_channel_and_a_changed_gain_are_told_once(personal, caplog):
    caplog.set_level(logging.INFO, "bci_mtml")
    journal, even = Journal(), np.full(4, 0.25)
    for second in range(30):
        bad = {"channels": ("C3",), "troubles": {"C3": "noisy"}, "gain": 24} if second in (1, 3, 5) else {}
        decision = Decision(end=second, time=second, label=None, status="rest", probabilities=even, **bad)
        journal.note(decision)
        if bad:
            with LiveView(terminal := io.StringIO(), "", OnlineDecoder(personal)) as view:
                view.draw(decision, None)
    assert [message.split(".")[0] for message in caplog.messages] == [
        "The channel C3 is noisy",
        "The signal has a gain about 24 times the model's",
        "The channel C3 is good again",
    ]
    assert journal.summary() == "Decisions: 30 rest. Bad channels: C3 in 3."
    assert "At rest" in terminal.getvalue() and "Bad channels: C3 noisy" in terminal.getvalue()


def test_a_users_lsl_configuration_is_never_replaced(monkeypatch, tmp_path):
    lsl, environment = Mock(), {"LSLAPICFG": "mine.cfg"}
    monkeypatch.setattr("bci_mtml.online.lsl.os", Mock(environ=environment, path=Mock(expanduser=str)))
    monkeypatch.setattr("bci_mtml.online.lsl._CONFIG_FILES", [tmp_path / "lsl_api.cfg"])
    quieten(lsl)
    environment.clear()
    (tmp_path / "lsl_api.cfg").touch()
    quieten(lsl)
    lsl.set_config_content.assert_not_called()
    (tmp_path / "lsl_api.cfg").unlink()
    quieten(lsl)
    lsl.set_config_content.assert_called_once()
