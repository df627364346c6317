"""A scripted OpenAI-compatible server, for faults and replies that a real one will not give on demand.

with ScriptedEndpoint(lambda request: chat("Paris")) as server:
    ...  # use server.url, then look at server.requests
"""

import json
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Received:
    path: str
    headers: Message
    body: dict
    attempt: int
    """How many requests with this text came before."""

    @property
    def text(self):
        return _text_of(self.body)


@dataclass(frozen=True)
class Reply:
    body: object = None
    """Bytes go out as they are, anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    fault: str | None = None
    """hang: never answer. drop: close with no answer. cut: close halfway through the body.
    endless: repeat the body for ever."""


HANG = Reply(fault="hang")
DROP = Reply(fault="drop")


def chat(content, finish="stop", prompt_tokens=10, output_tokens=5, **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    return _answer(choice, prompt_tokens, output_tokens)


def completion(text, finish="stop", prompt_tokens=10, output_tokens=5):
    return _answer({"text": text, "finish_reason": finish}, prompt_tokens, output_tokens)


def echo(tokens, logprobs, prompt_tokens=None):
    values = {"tokens": tokens, "token_logprobs": logprobs}
    choice = {"text": "".join(tokens), "finish_reason": "length", "logprobs": values}
    return _answer(choice, prompt_tokens or len(tokens), 0)


def of_rows(handler):
    """For a handler that knows only the rows: the engine's test prompt gets a plain answer."""
    return lambda request: chat("Hello.") if request.text == "Say hello." else handler(request)


def error(status, message="scripted error", headers=None, **fields):
    return Reply({"error": {"message": message, **fields}}, status, headers or {})


def response(output, incomplete=None, output_tokens=5, reasoning_tokens=0):
    """Of the Responses API. `incomplete` is the reason, if it is."""
    usage = {
        "input_tokens": 10,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
        "total_tokens": 10 + output_tokens,
    }
    head = {"id": "resp_1", "object": "response", "created_at": 0, "model": "", "error": None}
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    ending = {"status": "incomplete", "incomplete_details": {"reason": incomplete}} if incomplete else {}
    return Reply({**head, **settings, "status": "completed", **ending, "output": output, "usage": usage})


def failed_response(code, output_tokens):
    ending = {"status": "failed", "error": {"code": code, "message": "scripted failure"}}
    return Reply(response([], output_tokens=output_tokens).body | ending)


def _answer(choice, prompt_tokens, output_tokens):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": output_tokens}
    usage["total_tokens"] = prompt_tokens + output_tokens
    kind = "chat.completion" if "message" in choice else "text_completion"
    head = {"id": "reply-1", "object": kind, "created": 0, "model": ""}
    return Reply({**head, "choices": [{"index": 0, **choice}], "usage": usage})


def _text_of(body):
    if isinstance(turns := body.get("messages", body.get("input")), list):
        return "\n".join(str(turn.get("content", turn.get("output", ""))) for turn in turns)
    return body.get("prompt", "")


class ScriptedEndpoint(ThreadingHTTPServer):
    """`handler` maps a Received to a Reply, on a thread for each connection. `tls` is an SSLContext."""

    request_queue_size = 512

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), _Connection)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.handler = handler
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.requests = []
        self.most_in_flight = 0
        self.closing = threading.Event()
        self._in_flight = 0
        self._attempts = {}
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, path, headers, body):
        with self._lock:
            attempt = self._attempts[_text_of(body)] = self._attempts.get(_text_of(body), -1) + 1
            self.requests.append(request := Received(path, headers, body, attempt))
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            return self.handler(request)
        finally:
            with self._lock:
                self._in_flight -= 1


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.answer(self.path, self.headers, body)
        self.close_connection = reply.fault is not None
        if reply.fault == "hang":
            self.server.closing.wait()
        elif reply.fault == "endless":
            self.send_response(reply.status)
            self.end_headers()
            while True:
                self.wfile.write(reply.body)
        elif reply.fault != "drop":
            self._send(reply)

    def _send(self, reply):
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(data), **reply.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if reply.fault == "cut" else data)

    def log_message(self, *_):
        pass
