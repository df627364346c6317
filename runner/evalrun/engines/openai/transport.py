"""One HTTP call: address, credentials and TLS. It returns the reply's JSON or raises a CallError."""

import json
import os
import re
import socket
import ssl
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import IO, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from evalrun.core.errors import InvalidInput
from evalrun.engines.openai import errors
from evalrun.engines.openai.errors import CallError, ConnectionBroke, ErrorKind
from evalrun.engines.openai.token_bounds import output_limit
from evalrun_api.model import Endpoint

CONNECT_SECONDS = 10
# NATs and load balancers forget a silent connection, some after four minutes.
KEEPALIVE_SECONDS = 30
SMALLEST_REPLY_LIMIT, LARGEST_REPLY_LIMIT = 4 * 2**20, 256 * 2**20
MAX_MESSAGE_CHARACTERS = 600
_SHORTEST_SECRET = 8


class Transport:
    def __init__(self, endpoint: Endpoint, api_key: str | None) -> None:
        url = urlsplit(endpoint.url)
        path = re.sub(r"(/chat)?/completions$", "", url.path.rstrip("/"))
        self.address = f"{url.scheme}://{url.netloc}{path}"
        """Without the query, which may hold a signature; this is what messages show."""
        self._without_deployment = re.sub(r"(?<=/openai)/deployments/[^/]+$", "", self.address)
        """Azure has files, batches and responses there."""
        self._query = f"?{url.query}" if url.query else ""
        key = (api_key or "").strip()
        from_environment = {name: _variable(source) for name, source in endpoint.headers_from_env.items()}
        self._secrets = {secret for secret in (key, *from_environment.values()) if secret}
        self._headers = _checked(_key_header(path, key) | endpoint.headers | from_environment)
        self._tls = _trusting(endpoint.ca_bundle) if endpoint.ca_bundle else True
        # aiohttp's trust_env would look this up again, in a thread, for every request.
        self._proxy = None if proxy_bypass(url.netloc) else getproxies().get(url.scheme)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(limit=0, ssl=self._tls, socket_factory=_kept_alive)
        return aiohttp.ClientSession(connector=connector, headers=self._headers, proxy=self._proxy)

    async def close(self) -> None:
        await self._session.close()

    async def post(
        self, route: str, body: dict[str, Any], seconds: float, headers: dict[str, str] | None = None
    ) -> Any:
        if headers:
            headers = _checked(headers)
            self._secrets.update(value for value in headers.values() if len(value) >= _SHORTEST_SECRET)
        return await self.call("POST", route, seconds, limit=_reply_limit(body), json=body, headers=headers)

    async def call(
        self,
        method: str,
        route: str,
        seconds: float,
        limit: int = SMALLEST_REPLY_LIMIT,
        into: IO[bytes] | None = None,
        **options: Any,
    ) -> Any:
        """`options` are aiohttp's. With `into`, a good reply is written there and not returned."""
        url = (
            (self.address if route.endswith("/completions") else self._without_deployment)
            + route
            + self._query
        )
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)
        try:
            # A redirect would take the credentials to an address that the user never named.
            sending = self._session.request(method, url, timeout=timeout, allow_redirects=False, **options)
            async with sending as reply:
                if into is None or reply.status != 200:
                    return self.checked(reply.status, _decoded(await _read(reply, limit)), reply.headers)
                async for piece in reply.content.iter_any():
                    into.write(piece)
                return None
        except aiohttp.ClientConnectorCertificateError as error:
            raise InvalidInput(
                f"The certificate of {self.address} is not trusted: {error.certificate_error}. "
                "For a private CA, put its PEM text in endpoint.caBundle.",
                "EndpointUntrusted",
            ) from error
        except aiohttp.InvalidURL as error:
            raise InvalidInput(f"endpoint.url {self.address} is not a valid URL.") from error
        except aiohttp.ClientConnectorError as error:
            raise CallError(ErrorKind.UNREACHABLE, f"cannot connect: {error.os_error}") from error
        except aiohttp.ConnectionTimeoutError as error:
            raise CallError(ErrorKind.UNREACHABLE, f"cannot connect within {CONNECT_SECONDS} s") from error
        except TimeoutError as error:
            raise CallError(ErrorKind.TIMEOUT, f"no reply within {seconds:g} s") from error
        except aiohttp.ClientError as error:
            raise ConnectionBroke(error) from error

    def checked(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> Any:
        if status == 200 and isinstance(body, dict) and not body.get("error"):
            return body
        description = self.shown(errors.describe(body)) or "an empty reply"
        wait = errors.retry_after(headers or {}, datetime.now(UTC)) or errors.retry_delay(body)
        status = errors.status_of(status, body)
        message = f"HTTP {status}: {description[:MAX_MESSAGE_CHARACTERS]}"
        raise CallError(errors.classify(status, description), message, wait, status, body)

    def shown(self, text: str) -> str:
        """Servers quote the credentials that they refuse."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return " ".join(text[: 10 * MAX_MESSAGE_CHARACTERS].split())


def _decoded(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data.decode(errors="replace")


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # macOS has another name for the idle time.
    for name in ("TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE", "TCP_KEEPINTVL"):
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEPALIVE_SECONDS)
    return connection


def _reply_limit(body: dict[str, Any]) -> int:
    """Far more than the tokens that were asked for can take. An echo has several values for each."""
    tokens = output_limit(body) or 0
    echoed = len(body["prompt"]) if body.get("echo") else 0
    return min(SMALLEST_REPLY_LIMIT + 128 * tokens + 1024 * echoed, LARGEST_REPLY_LIMIT)


async def _read(reply: aiohttp.ClientResponse, limit: int) -> bytes:
    data = bytearray()
    async for piece in reply.content.iter_any():
        data += piece
        if len(data) > limit:
            data.clear()  # the traceback would keep it during the wait for a retry
            raise CallError(ErrorKind.BROKEN, f"the reply did not end within {limit / 2**20:.0f} MiB")
    return bytes(data)


def _key_header(path: str, key: str) -> dict[str, str]:
    if not key:
        return {}
    # Azure's deployment URLs take a bearer value for an Entra token, not for a key.
    return {"api-key": key} if "/openai/deployments/" in path else {"authorization": f"Bearer {key}"}


def _variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise InvalidInput(
        f"endpoint.headersFromEnv names the variable {name}, which is not set. "
        "Export it, or on a cluster set it in pod.env."
    )


def _checked(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise InvalidInput(f"{name!r} cannot be the name of an HTTP header of the endpoint.")
        if not value.isprintable():
            raise InvalidInput(f"The endpoint's header {name} holds a line break or a control character.")
    return {name.lower(): value for name, value in headers.items()}


def _trusting(ca_bundle: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(cadata=ca_bundle.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError) as error:
        raise InvalidInput(f"endpoint.caBundle holds no readable PEM certificate: {error}") from error
    return context
