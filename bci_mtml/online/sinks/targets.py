"""From a `--send` TARGET to its sink."""

from collections.abc import Callable, Sequence

from bci_mtml.core.errors import InputError
from bci_mtml.online.sink import Sink
from bci_mtml.online.sinks.background import BackgroundSink, Receiver
from bci_mtml.online.sinks.keys import Keyboard
from bci_mtml.online.sinks.network import open_osc, open_udp
from bci_mtml.online.sinks.serial_port import SerialPort

TARGET_HELP = "udp://HOST:PORT, osc://HOST:PORT, serial:PORT or keys:left_hand=left,right_hand=right"


def open_target(target: str, classes: Sequence[str] | None = None) -> Sink:
    """Open one of `TARGET_HELP`, and send nothing yet. The caller closes it, also if a later target fails.

    `classes` are those that can be commands, so without rest. Keys for any other class are refused. A target that is
    misspelt, a port that does not open, a missing screen and a missing extra all raise `InputError` here.
    """
    target = target.strip()
    openers: dict[str, Callable[[str], Receiver]] = {
        "udp": open_udp,
        "osc": open_osc,
        "serial": SerialPort,
        "keys": lambda text: Keyboard(text, classes),
    }
    if (opener := openers.get(target.partition(":")[0].lower())) is None:
        raise InputError(f"Cannot send to {target!r}. Give {TARGET_HELP}.")
    return BackgroundSink(target, opener(target))
