import json
import os
import select
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest
from pythonosc.osc_message import OscMessage

from bci_mtml.online import targets
from bci_mtml.online.decision import CommandEvent
from bci_mtml.online.targets import BackgroundSink, open_target
from bci_mtml.utils.errors import InputError

HANDS = ("left_hand", "right_hand")
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")


def event(kind, label="left_hand", time=1.5):
    return CommandEvent(kind=kind, label=label, time=time, confidence=label and 0.75)


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture(autouse=True)
def short_retries(monkeypatch):
    monkeypatch.setattr(targets, "_RETRY_SECONDS", 0.002)


@pytest.fixture
def listener():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(10)
        yield server


def test_a_datagram_is_one_json_object(listener):
    sink = open_target(f"udp://localhost:{listener.getsockname()[1]}")
    for kind, label in (("start", "左"), ("end", "左"), ("heartbeat", None)):
        sink.send(event(kind, label))
    sink.close()
    assert [json.loads(listener.recv(999)) for _ in range(3)] == [
        {"format": 1, "kind": "start", "label": "左", "time": 1.5, "confidence": 0.75},
        {"format": 1, "kind": "end", "label": "左", "time": 1.5, "confidence": 0.75},
        {"format": 1, "kind": "heartbeat", "label": None, "time": 1.5, "confidence": None},
    ]


@pytest.mark.parametrize(("path", "prefix"), [("", "/bci"), ("/robot/arm", "/robot/arm")])
def test_osc_has_an_address_for_each_kind(listener, path, prefix):
    sink = open_target(f"osc://127.0.0.1:{listener.getsockname()[1]}{path}")
    sink.send(event("start"))
    sink.send(event("heartbeat", None))
    sink.close()
    found = [(message.address, message.params) for message in (OscMessage(listener.recv(999)) for _ in range(2))]
    assert found == [(f"{prefix}/start", ["left_hand", 0.75, 1.5, 1]), (f"{prefix}/heartbeat", ["", 0, 1.5, 1])]


def test_a_port_that_nobody_listens_on_is_no_error(listener, caplog):
    sink = open_target(f"udp://127.0.0.1:{listener.getsockname()[1]}")
    listener.close()
    for kind in ("start", "end") * 3:
        sink.send(event(kind))
    sink.close()
    assert not caplog.messages


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("tcp://127.0.0.1:5", "Give udp://HOST:PORT"),
        ("", "Give udp://HOST:PORT"),
        ("udp://127.0.0.1", "a host and a port"),
        ("udp:127.0.0.1:5", "a host and a port"),
        ("udp://127.0.0.1:99999", "a host and a port"),
        ("osc://:9000", "a host and a port"),
        ("udp://[::1", "a host and a port"),
        ("udp://127.0.0.1:5/robot", "must end with its port"),
        ("osc://127.0.0.1:5/a b", "no valid OSC address"),
        ("serial:", "as serial:COM3"),
        ("serial:COM3?baud=fast", "as serial:COM3"),
        ("keys:", "CLASS=KEY pairs"),
        ("keys:left_hand", "CLASS=KEY pairs"),
        ("keys:left=a", "names the class left. The commands are left_hand, right_hand"),
        ("keys:left_hand=a,left_hand=b", "two keys"),
    ],
)
def test_a_bad_target_is_refused_at_once(target, message):
    with pytest.raises(InputError, match=message):
        open_target(target, HANDS)


class Receiver:
    def __init__(self):
        self.events = []
        self.n_tries = 0
        self.is_away = self.is_closed = False
        self.may_go_on = threading.Event()

    def deliver(self, event):
        self.n_tries += 1
        self.may_go_on.wait()
        if self.is_away:
            raise OSError("gone")
        self.events.append((event.kind, event.time))

    def close(self):
        self.is_closed = True
        self.may_go_on.set()


def test_a_stuck_receiver_delays_nothing_and_then_gets_every_command_in_order():
    sink = BackgroundSink("robot", receiver := Receiver())
    sent = [(kind, number) for number in range(500) for kind in ("start", "heartbeat", "heartbeat", "end", "heartbeat")]
    for kind, number in sent:
        sink.send(event(kind, time=number))
    assert receiver.events == []
    receiver.may_go_on.set()
    sink.close()
    assert receiver.events == [pair for pair in sent if pair[0] != "heartbeat"] + [("heartbeat", 499)]


def test_a_receiver_that_returns_gets_every_end_and_no_stale_start(caplog):
    sink = BackgroundSink("robot", receiver := Receiver())
    receiver.is_away = True
    for number, kind in enumerate(("end", "start", "heartbeat", "end")):
        sink.send(event(kind, time=number))
    receiver.may_go_on.set()
    until(lambda: receiver.n_tries > 3)
    receiver.is_away = False
    until(lambda: receiver.events)
    sink.send(event("start", time=4))
    sink.close()
    assert receiver.events == [("end", 0), ("end", 3), ("start", 4)]
    assert caplog.text.count("Cannot send to robot (gone)") == 1


def test_closing_gives_up_on_a_stuck_receiver(monkeypatch, caplog):
    monkeypatch.setattr(targets, "_CLOSING_SECONDS", 0.01)
    sink = BackgroundSink("robot", receiver := Receiver())
    sink.send(event("end"))
    sink.close()
    assert receiver.is_closed
    assert "robot did not take its last events" in caplog.text


class Device:
    """A pseudo-terminal under a name that stays the same when it is plugged in again."""

    def __init__(self, link):
        self.link = link
        self.plug_in()

    def plug_in(self):
        self.end, self.port = os.openpty()
        self.link.symlink_to(os.ttyname(self.port))

    def unplug(self):
        self.link.unlink()
        os.close(self.end)
        os.close(self.port)

    def lines(self, count):
        text = b""
        while text.count(b"\n") < count:
            assert select.select([self.end], [], [], 10)[0]
            text += os.read(self.end, 999)
        return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def device(tmp_path):
    yield (device := Device(tmp_path / "arduino"))
    device.unplug()


@on_posix
def test_a_serial_device_gets_lines_and_may_be_unplugged(device, caplog):
    import termios

    sink = open_target(f"serial:{device.link}?baud=9600")
    assert termios.tcgetattr(device.port)[5] == termios.B9600
    sink.send(event("start"))
    assert device.lines(1) == [{"format": 1, "kind": "start", "label": "left_hand", "time": 1.5, "confidence": 0.75}]
    device.unplug()
    sink.send(event("end"))
    until(lambda: "Cannot send to serial:" in caplog.text)
    device.plug_in()
    assert [line["kind"] for line in device.lines(1)] == ["end"]
    sink.close()


@on_posix
def test_a_serial_device_that_reads_nothing_does_not_keep_the_sink_open(device, monkeypatch, caplog):
    monkeypatch.setattr(targets, "_CLOSING_SECONDS", 0.1)
    sink = open_target(f"serial:{device.link}")
    for kind in ("start", "end") * 2000:
        sink.send(event(kind))
    sink.close()
    assert "did not take its last events" in caplog.text
    until(lambda: not any(thread.name.startswith("send serial") for thread in threading.enumerate()))


@on_posix
def test_a_serial_port_that_is_missing_or_busy_is_refused(device, tmp_path):
    with pytest.raises(InputError, match="No such file.*Plug the device in"):
        open_target(f"serial:{tmp_path}/none")
    first = open_target(f"serial:{device.link}")
    with pytest.raises(InputError, match="busy"):
        open_target(f"serial:{device.link}")
    first.close()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a screen")
def test_keys_need_a_screen(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(InputError, match="needs a screen.*DISPLAY is not set"):
        open_target("keys:left_hand=left", HANDS)


@pytest.fixture
def keys_down(monkeypatch):
    """Starts a virtual screen. Gives a function that says which of some keys the X server holds down."""
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb, a virtual screen")
    from Xlib import XK, display

    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "64x64x8"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
            screen = display.Display()
            codes = {name: screen.keysym_to_keycode(XK.string_to_keysym(name)) for name in ("Left", "d")}
            yield lambda: [name for name, code in codes.items() if screen.query_keymap()[code // 8] >> code % 8 & 1]
            screen.close()
        finally:
            server.terminate()


@pytest.mark.slow
def test_a_key_is_down_while_its_command_runs_and_never_after(keys_down):
    with pytest.raises(InputError, match="names the key lft.*left"):
        open_target("keys:left_hand=lft", HANDS)
    sink = open_target("keys:left_hand=left, right_hand=D", (*HANDS, "feet"))
    sink.send(event("start"))
    sink.send(event("heartbeat"))
    until(lambda: keys_down() == ["Left"])
    sink.send(event("end"))
    until(lambda: keys_down() == [])
    for kind, label in (("start", "feet"), ("end", "feet"), ("start", "right_hand")):
        sink.send(event(kind, label))
    until(lambda: keys_down() == ["d"])
    sink.close()
    assert keys_down() == []
