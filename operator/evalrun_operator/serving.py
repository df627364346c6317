"""The HTTP port for metrics and probes. It shares the event loop, so a stuck loop fails its probe."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from evalrun_operator.metrics import Metrics


@contextlib.asynccontextmanager
async def serving(
    address: str | None, port: int, metrics: Metrics, ready: asyncio.Event
) -> AsyncIterator[None]:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def watching(_: web.Request) -> web.Response:
        return web.Response(text="ok") if ready.is_set() else web.Response(status=503, text="starting")

    application = web.Application()
    application.router.add_get("/metrics", make_aiohttp_handler(metrics.registry))
    application.router.add_get("/healthz", alive)
    application.router.add_get("/readyz", watching)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, port).start()
        yield
    finally:
        await runner.cleanup()
