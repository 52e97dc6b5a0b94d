import io
import logging
from unittest.mock import Mock

import numpy as np

from bci_mtml.online import Decision, OnlineDecoder
from bci_mtml.online.decision import Fault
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
