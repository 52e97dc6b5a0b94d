"""The server alone, on a port of its own."""

import asyncio
import socket

import pytest

from bci_mtml import InputError

aiohttp = pytest.importorskip("aiohttp")

from bci_mtml.online.live.server import (  # noqa: E402
    Tab,
    serving,
)


class Echo:
    def __init__(self):
        self.tabs = []

    def attach(self, tab):
        self.tabs.append(tab)

    def detach(self, tab):
        pass

    def receive(self, tab, message):
        tab.send("echo", **message)

    async def picture(self, name):
        return b"picture"


def with_server(use):
    async def main():
        async with serving(listener := Echo(), 0) as address, aiohttp.ClientSession(address) as client:
            return await use(client, int(address.strip("/").rpartition(":")[2]), listener)

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({}, True),
        ({"Origin": "http://127.0.0.1:{port}"}, True),
        ({"Host": "localhost:{port}", "Origin": "http://localhost:{port}"}, True),
        ({"Host": "other.example:{port}"}, False),
        ({"Host": "other.example:{port}", "Origin": "http://other.example:{port}"}, False),
        ({"Host": "localhost.other.example:{port}"}, False),
        ({"Origin": "http://other.example"}, False),
        ({"Origin": "http://127.0.0.1:1"}, False),
        ({"Origin": "null"}, False),
    ],
)
def test_only_its_own_page_is_answered(headers, allowed):
    """The names are only header text: every request goes to the test's own server."""

    async def use(client, port, listener):
        sent = {key: value.format(port=port) for key, value in headers.items()}
        statuses = [(await client.get(path, headers=sent)).status for path in ("/", "/main.js", "/maps.png")]
        try:
            await (await client.ws_connect("/socket", headers=sent)).close()
        except aiohttp.WSServerHandshakeError as error:
            statuses.append(error.status)
        return statuses, len(listener.tabs)

    assert with_server(use) == (([200] * 3, 1) if allowed else ([403] * 4, 0))


def test_it_serves_only_the_pages_files_and_lets_them_load_nothing_else():
    async def use(client, port, listener):
        statuses = [(await client.get(path)).status for path in ("/server.py", "/..%2Fserver.py", "/static/main.js")]
        return statuses, (await client.get("/")).headers["Content-Security-Policy"]

    statuses, policy = with_server(use)
    assert statuses == [404] * 3
    assert "default-src 'self'" in policy


def test_what_is_no_message_is_passed_over():
    async def use(client, port, listener):
        async with client.ws_connect("/socket") as link:
            for text in ("", "{", "[1]", '{"a": 1}'):
                await link.send_str(text)
            return await link.receive_json()

    assert with_server(use) == {"type": "echo", "a": 1}


def test_a_page_that_stops_reading_is_dropped():
    class Socket(list):
        async def send_str(self, text):
            self.append(text)

        async def close(self):
            self.append("closed")

    tab, written = Tab(), Socket()
    for _ in range(5000):
        tab.send("decision")
    asyncio.run(tab.write_to(written))
    assert (len(written), written[-1]) == (1001, "closed")


def test_a_port_in_use_is_refused():
    async def main(port):
        async with serving(Echo(), port):
            pass

    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="in use.*--port"):
        asyncio.run(main(taken.getsockname()[1]))
