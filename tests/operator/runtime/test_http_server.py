import asyncio

import aiohttp

from evalrun_operator.runtime.metrics import Metrics
from evalrun_operator.runtime.server import Served, serving
from tests.support.s3 import free_port


def test_a_starting_operator_is_alive_but_not_ready_and_its_scrape_waits():
    port, served = free_port(), Served(Metrics())

    async def main():
        async with serving("127.0.0.1", port, served), aiohttp.ClientSession() as session:

            async def get(path):
                async with session.get(f"http://127.0.0.1:{port}/{path}") as response:
                    return response.status, await response.text()

            scrape = asyncio.create_task(get("metrics"))
            assert [await get("healthz"), await get("readyz")] == [(200, "ok"), (503, "starting")]
            assert not scrape.done()
            served.is_ready.set()
            assert await get("readyz") == (200, "ok")
            assert "evalrun_operator_info" in (await scrape)[1]

    asyncio.run(main())
