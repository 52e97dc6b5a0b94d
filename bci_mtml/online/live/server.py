"""Serving the page to this machine alone, and passing messages between the browser and the `Page`."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler

from bci_mtml.utils.errors import InputError

if TYPE_CHECKING:
    from bci_mtml.online.live.page import Page

_ADDRESS = "127.0.0.1"
_STATIC = Path(__file__).with_name("static")
# Windows's registry can give scripts a type that browsers refuse.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PICTURES = {"maps.png": "image/png", "spectra.svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_HEARTBEAT_SECONDS, _CLOSE_SECONDS = 10.0, 0.5
_MOST_WAITING, _LONGEST_MESSAGE = 1000, 65536


class Tab:
    """One open page. Sending never waits: a page that stops reading is dropped, and the signal is not held up."""

    def __init__(self) -> None:
        self._waiting: asyncio.Queue[str | None] = asyncio.Queue()

    def send(self, kind: str, **content: Any) -> None:
        if self._waiting.qsize() < _MOST_WAITING:
            self._waiting.put_nowait(json.dumps({"type": kind, **content}, allow_nan=False))
        elif self._waiting.qsize() == _MOST_WAITING:
            self.close()

    def close(self) -> None:
        self._waiting.put_nowait(None)

    async def write_to(self, socket: web.WebSocketResponse) -> None:
        with suppress(ConnectionError):
            while text := await self._waiting.get():
                await socket.send_str(text)
            await socket.close()


@asynccontextmanager
async def serving(page: "Page", port: int) -> AsyncIterator[str]:
    """Yields the page's address. Port 0 takes any free one."""
    files = {path.name: path for path in _STATIC.iterdir() if path.suffix in _TYPES}
    hosts: set[str] = set()

    @web.middleware
    async def only_this_page(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Any web site can make a browser call loopback. Its `Origin` or, if it rebinds its name, `Host` shows it."""
        host = request.headers.get("Host", "").lower()
        if host not in hosts or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="Open the address that bci-mtml live printed.")
        return await handler(request)

    async def content(request: web.Request) -> web.Response:
        name = request.match_info["name"] or "index.html"
        if path := files.get(name):
            return web.Response(text=path.read_text("utf-8"), content_type=_TYPES[path.suffix], headers=_HEADERS)
        if name in _PICTURES and (body := await page.picture(name)):
            return web.Response(body=body, content_type=_PICTURES[name], headers=_HEADERS)
        raise web.HTTPNotFound()

    app = web.Application(middlewares=[only_this_page])
    app.add_routes([web.get("/socket", partial(_talk, page=page)), web.get("/{name:[^/]*}", content)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_CLOSE_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, _ADDRESS, port).start()
        except OSError as error:
            raise InputError(f"The port {port} is in use, or not allowed. Give another --port, or none.") from error
        port = runner.addresses[0][1]
        hosts.update(f"{name}:{port}".removesuffix(":80") for name in (_ADDRESS, "localhost"))
        yield f"http://{_ADDRESS}:{port}/"
    finally:
        await runner.cleanup()


async def _talk(request: web.Request, page: "Page") -> web.WebSocketResponse:
    socket = web.WebSocketResponse(
        heartbeat=_HEARTBEAT_SECONDS, timeout=_CLOSE_SECONDS, compress=False, max_msg_size=_LONGEST_MESSAGE
    )
    await socket.prepare(request)
    tab = Tab()
    writer = asyncio.create_task(tab.write_to(socket))
    page.attach(tab)
    try:
        async for message in socket:
            if message.type is WSMsgType.TEXT and isinstance(content := _parsed(message.data), dict):
                page.receive(tab, content)
    finally:
        page.detach(tab)
        writer.cancel()
    return socket


def _parsed(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
