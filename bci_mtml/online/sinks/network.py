"""Events as UDP datagrams: JSON, or Open Sound Control."""

import re
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from bci_mtml.core.errors import InputError, import_extra
from bci_mtml.online.sink import EVENT_FORMAT, CommandEvent
from bci_mtml.online.sinks.background import as_json

_OSC_PREFIX = "/bci"
_OSC_ADDRESS = re.compile(r"(/[A-Za-z0-9_.-]+)+")


class Datagrams:
    """The socket is not connected, so a receiver that starts later, or starts again, misses only what came before."""

    def __init__(self, target: str, encode: Callable[[CommandEvent], bytes]) -> None:
        family, self._address = _resolve(target)
        self._encode = encode
        self._socket = socket.socket(family, socket.SOCK_DGRAM)

    def deliver(self, event: CommandEvent) -> None:
        self._socket.sendto(self._encode(event), self._address)

    def close(self) -> None:
        self._socket.close()


def open_udp(target: str) -> Datagrams:
    if _path(target):
        raise InputError(f"The target {target} must end with its port, as in udp://127.0.0.1:5005.")
    return Datagrams(target, as_json)


def open_osc(target: str) -> Datagrams:
    builder = import_extra("pythonosc.osc_message_builder", "outputs").OscMessageBuilder
    prefix = _path(target) or _OSC_PREFIX
    if not _OSC_ADDRESS.fullmatch(prefix):
        raise InputError(f"The target {target} has no valid OSC address. Write it as osc://127.0.0.1:9000/robot.")

    def encode(event: CommandEvent) -> bytes:
        """With only the types that every receiver knows: no nil, and no double."""
        message = builder(f"{prefix}/{event.kind}")
        message.add_arg(event.label or "", "s")
        message.add_arg(float(event.confidence or 0), "f")
        message.add_arg(float(event.time), "f")
        message.add_arg(EVENT_FORMAT, "i")
        return bytes(message.build().dgram)

    return Datagrams(target, encode)


def _path(target: str) -> str:
    """All that follows the port."""
    return re.sub(r"^\w+:(//)?[^/?#]*", "", target).rstrip("/")


def _resolve(target: str) -> tuple[socket.AddressFamily, tuple]:
    try:
        parts = urlsplit(target)
        host, port = parts.hostname, parts.port
    except ValueError:
        host, port = None, None
    if not (host and port):
        scheme = target.partition(":")[0]
        raise InputError(f"The target {target} needs a host and a port from 1 to 65535: {scheme}://127.0.0.1:5005.")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"The target {target} names a host that is not known. Give its IP address.") from error
    # For a name such as localhost, most receivers listen on IPv4 alone.
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, address
