"""The playground's HTTP side. A question goes on when its page is closed, and a new page catches up."""

import asyncio
import json
from contextlib import suppress

from aiohttp import web

from evalrun.evaluators.builtin.data_analysis.prompter import MAX_TABLE_BYTES
from evalrun_viewer.playground.conversation import Conversation
from evalrun_viewer.playground.service import Playground

_POLL_SECONDS = 0.05


class PlaygroundRoutes:
    def __init__(self, playground: Playground) -> None:
        self._playground = playground

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/playground/table", self._upload),
            web.post("/playground/ask", self._ask),
            web.post("/playground/stop", self._stop),
            web.post("/playground/events", self._events),
        ]

    async def _upload(self, request: web.Request) -> web.Response:
        content = bytearray()
        while len(content) <= MAX_TABLE_BYTES and (piece := await request.content.readany()):
            content += piece
        name = request.query.get("name", "")
        return web.json_response(await asyncio.to_thread(self._playground.upload, name, bytes(content)))

    async def _ask(self, request: web.Request) -> web.StreamResponse:
        conversation = await self._conversation(request)
        question, seen = str((await request.post()).get("question", "")), len(conversation.events)
        self._playground.ask(conversation, question)
        return await self._follow(request, conversation, seen)

    async def _stop(self, request: web.Request) -> web.Response:
        self._playground.stop(await self._conversation(request))
        return web.json_response({})

    async def _events(self, request: web.Request) -> web.StreamResponse:
        return await self._follow(request, await self._conversation(request), 0)

    async def _conversation(self, request: web.Request) -> Conversation:
        return self._playground.conversation(str((await request.post()).get("conversation", "")))

    async def _follow(
        self, request: web.Request, conversation: Conversation, seen: int
    ) -> web.StreamResponse:
        """A line of JSON for each event, and for each move in the queue, until no question is open."""
        response = web.StreamResponse(
            headers={"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}
        )
        await response.prepare(request)
        told = None
        with suppress(ConnectionError):
            while True:
                ahead = self._playground.questions_ahead(conversation)
                events = conversation.events[seen:]
                seen += len(events)
                for event in events + [{"ahead": ahead}] * (ahead not in (told, None)):
                    await response.write(json.dumps(event).encode() + b"\n")
                if (told := ahead) is None:
                    break
                await asyncio.sleep(_POLL_SECONDS)
        return response
