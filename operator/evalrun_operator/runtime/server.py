"""The HTTP port for metrics and probes. It shares the event loop, so a stuck loop fails its probe."""

import asyncio
import contextlib
import gzip
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.aiohttp import make_aiohttp_handler

from evalrun_operator.runtime.metrics import Metrics


@dataclass
class Served:
    metrics: Metrics
    is_ready: asyncio.Event = field(default_factory=asyncio.Event)


@contextlib.asynccontextmanager
async def serving(address: str | None, port: int, served: Served) -> AsyncIterator[None]:
    async def scraped(request: web.Request) -> web.StreamResponse:
        """Never half loaded: a series that one scrape lacks ends, and its alert resolves."""
        await served.is_ready.wait()
        if request.query:  # name[] picks some of the series
            return await make_aiohttp_handler(served.metrics.registry)(request)
        body, headers = served.metrics.text(), {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = await asyncio.to_thread(gzip.compress, body, 1), "gzip"
        return web.Response(body=body, headers=headers)

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def watching(_: web.Request) -> web.Response:
        return (
            web.Response(text="ok") if served.is_ready.is_set() else web.Response(status=503, text="starting")
        )

    application = web.Application()
    application.router.add_get("/metrics", scraped)
    application.router.add_get("/healthz", alive)
    application.router.add_get("/readyz", watching)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, port).start()
        yield
    finally:
        await runner.cleanup()
