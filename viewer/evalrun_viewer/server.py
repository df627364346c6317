"""The viewer's HTTP side."""

import asyncio
import gc
import hmac
import ipaddress
import os
import re
import socket
import sys
from collections.abc import Awaitable, Callable, Collection
from contextlib import ExitStack, closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.results import report
from evalrun.storage import NotFound, Storage, uris
from evalrun_api.model import Model
from evalrun_viewer.lists import Query
from evalrun_viewer.pages import Context
from evalrun_viewer.pages.arenas import ArenaPages
from evalrun_viewer.pages.runs import RunPages
from evalrun_viewer.pages.samples import SamplePages
from evalrun_viewer.playground.routes import PlaygroundRoutes
from evalrun_viewer.playground.service import Playground
from evalrun_viewer.results import ResultIndex

TOKEN_VARIABLE = "EVALRUN_VIEW_TOKEN"
_SHORTEST_TOKEN = 16
_OPEN_PATHS = ("/login", "/style.css")
_PREFIX_HEADER = "X-Forwarded-Prefix"
_prefix = ContextVar("prefix", default="")
_COOKIE = "evalrun_view"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@dataclass(frozen=True)
class AccessPolicy:
    """Who may ask: the Host header, cross-site posts and the token."""

    token: str | None
    names: Collection[str]

    def check_source(self, request: web.Request) -> None:
        if not self._knows(request.host):
            raise web.HTTPForbidden(text="The viewer does not answer to this host name. See --allow-host.")
        if request.method not in ("GET", "HEAD") and _is_cross_site(request):
            raise web.HTTPForbidden(text="The viewer takes no posts from other sites.")

    def admits(self, request: web.Request) -> bool:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        name, value = self.cookie
        return not self.token or self.is_token(bearer) or _same(request.cookies.get(name, ""), value)

    def is_token(self, text: str) -> bool:
        return _same(text, self.token or "")

    @property
    def cookie(self) -> tuple[str, str]:
        """Browsers share cookies among a host's ports, so each token has a name of its own."""
        return f"{_COOKIE}_{self._signed('name')[:8]}", self._signed(_COOKIE)

    def _signed(self, text: str) -> str:
        return hmac.new((self.token or "").encode(), text.encode(), "sha256").hexdigest()

    def _knows(self, header: str) -> bool:
        """Another site can point its own name at this address, but it cannot be an address."""
        host = header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0].lower()
        if _is_loopback(host) or host in self.names:
            return True
        with suppress(ValueError):
            return bool(self.token and ipaddress.ip_address(host))
        return False


def _is_cross_site(request: web.Request) -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    return request.headers.get("Origin", f"://{request.host}").partition("://")[2] != request.host


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(errors="replace"), other.encode(errors="replace"))


def serve(root: str, host: str, port: int, names: Collection[str], model: Model | None) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if (token or not _is_loopback(host)) and len(token or "") < _SHORTEST_TOKEN:
        raise InvalidInput(
            f"To serve on {host}, set {TOKEN_VARIABLE} to a secret of {_SHORTEST_TOKEN} characters or more."
        )
    if not uris.scheme(root) and not os.path.isdir(root):
        raise InvalidInput(f"There is no folder {root}. Name a run's output.uri.")
    results = ResultIndex(Storage(), root)
    gc.freeze()  # or collections would go through thousands of summaries while a page waits
    with ExitStack() as stack:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = stack.enter_context(socket.create_server((host, port), family=family))
        playground = stack.enter_context(closing(Playground(model))) if model else None
        server = Server(results, AccessPolicy(token, [name.lower() for name in (host, *names)]), playground)
        address = f"[{host}]" if ":" in host else host
        print(
            f"Serving {root} at http://{address}:{listening.getsockname()[1]}/", file=sys.stderr, flush=True
        )
        web.run_app(server.application(), sock=listening, print=None, access_log=None, shutdown_timeout=2)


class Server:
    def __init__(self, results: ResultIndex, policy: AccessPolicy, playground: Playground | None) -> None:
        self._policy, self._playground = policy, playground
        self._runs, self._samples, self._arenas = RunPages(results), SamplePages(results), ArenaPages(results)
        self._templates = report.environment(__package__)
        self._templates.globals |= {"link": _link, "analyst": playground and playground.model.shown_name}

    def application(self) -> web.Application:
        made = web.Application(middlewares=[self._guarded])
        made.on_response_prepare.append(_add_headers)
        runs, samples, arenas = self._runs, self._samples, self._arenas
        pages = (
            runs.runs,
            runs.run,
            samples.samples,
            samples.compare,
            arenas.arenas,
            arenas.arena,
            arenas.vote,
        )
        made.add_routes([web.get(f"/{page.__name__}", self._page(page)) for page in pages])
        made.add_routes([web.get("/", self._page(runs.leaderboard)), web.get("/style.css", self._style)])
        made.add_routes([web.post("/vote", self._cast), web.post("/login", self._log_in)])
        made.add_routes([web.static("/static", Path(__file__).with_name("static"))])
        if self._playground:
            made.add_routes([web.get("/playground", self._playground_page)])
            made.add_routes(PlaygroundRoutes(self._playground).routes())
        return made

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/healthz":
            return web.Response(text="ok")
        self._policy.check_source(request)
        _set_prefix(request.headers.get(_PREFIX_HEADER, ""))
        if request.path not in _OPEN_PATHS and not self._policy.admits(request):
            return self._refusal(request)
        try:
            return await handler(request)
        except web.HTTPNotFound:
            return self._html(request, "error", {"message": "There is no such page."}, 404)
        except EvalrunError as error:
            status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, InvalidInput) else 503
            if _is_script(request):
                return web.json_response({"error": error.message}, status=status)
            return self._html(request, "error", {"message": error.message}, status)

    def _refusal(self, request: web.Request) -> web.Response:
        if _is_script(request):
            return web.json_response({"error": "Sign in again."}, status=401)
        note = "Your sign-in has expired, so the vote is not stored." if request.method == "POST" else ""
        return self._html(request, "login", {"target": request.path_qs, "note": note}, 401)

    def _html(self, request: web.Request, name: str, context: Context, status: int = 200) -> web.Response:
        text = self._templates.get_template(f"{name}.html").render(
            context, query=request.query, path=request.path
        )
        return web.Response(
            body=text.encode(errors="backslashreplace"),
            status=status,
            content_type="text/html",
            charset="utf-8",
        )

    def _page(self, show: Callable[[Query], Context]) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            return await asyncio.to_thread(lambda: self._html(request, show.__name__, show(request.query)))

        return handle

    async def _style(self, request: web.Request) -> web.Response:
        return web.Response(text=self._templates.get_template("viewer.css").render(), content_type="text/css")

    async def _cast(self, request: web.Request) -> web.Response:
        await asyncio.to_thread(self._arenas.cast, request.query, form := await _form(request))
        raise web.HTTPSeeOther(_link("/vote", **{**request.query, "stored": form["ballot"]}))

    async def _log_in(self, request: web.Request) -> web.Response:
        form = await _form(request)
        target = form.get("target", "/")
        if not self._policy.is_token(form.get("token", "").strip()):
            return self._html(request, "login", {"target": target, "note": "That is not the token."}, 401)
        is_here = target.startswith("/") and target[1:2] not in ("/", "\\") and target.isprintable()
        onward = web.HTTPSeeOther(_link(target if is_here else "/"))
        is_https = request.headers.get("X-Forwarded-Proto") == "https"
        name, value = self._policy.cookie
        onward.set_cookie(name, value, path=_link("/"), httponly=True, samesite="Lax", secure=is_https)
        raise onward

    async def _playground_page(self, request: web.Request) -> web.Response:
        return self._html(request, "playground", {})


def _is_script(request: web.Request) -> bool:
    return request.path.startswith("/playground/")


async def _form(request: web.Request) -> dict[str, str]:
    return {name: value for name, value in (await request.post()).items() if isinstance(value, str)}


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _set_prefix(header: str) -> None:
    """For the current request. Anything but a plain path could lead links to another site."""
    path = header.rstrip("/")
    _prefix.set(path if re.fullmatch(r"(/[\w~-][\w.~-]*)*", path, re.ASCII) else "")


def _link(path: str, /, **query: Any) -> str:
    """Links that hold behind a proxy which serves the viewer below a path."""
    filled = urlencode({name: value for name, value in query.items() if value})
    return _prefix.get() + path + (f"?{filled}" if filled else "")
