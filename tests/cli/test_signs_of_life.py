"""A command that has nothing to say still shows that it is at work."""

import io
import re
import subprocess
import sys
import time

import pytest

from bci_mtml.cli import signs_of_life

SLOW_COMMAND = """
import sys, time
from bci_mtml.cli import export, main
export.run = lambda args: time.sleep(2) or print("Done.")
sys.exit(main.main())
"""


@pytest.mark.parametrize(
    ("is_terminal", "before", "expected"),
    [
        (False, "", r"\.{2,}\nDone\n"),
        (True, "", r"(Working: \d s\x08{12}){2,} {12}\x08{12}Done\n"),
        (True, "a bar", r"a bar([-\\|/]\x08){2,} \x08Done\n"),
    ],
)
def test_the_signs_make_way_for_the_next_output(is_terminal, before, expected, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(signs_of_life, "_PATIENCE_SECONDS", 0.05)
    with signs_of_life.showing_life():
        sys.stderr.write(before)
        deadline = time.monotonic() + 9
        while len(re.findall(r"\.|\x08+", screen.getvalue())) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        sys.stdout.write("Done\n")
    assert re.match(expected, screen.getvalue())


@pytest.mark.slow
def test_they_stay_out_of_a_commands_results():
    words = [sys.executable, "-c", SLOW_COMMAND, "export", "public", "--out", "unused"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert done.stdout == "Done.\n"
    assert re.fullmatch(r"\.+\n", done.stderr)
