"""OpenAI's files and batches on a scripted server, in the shapes that the openai package declares."""

import itertools
import json
import threading
import time
from email import message_from_bytes
from urllib.parse import parse_qs, urlsplit

from tests.support import openai_types
from tests.support.endpoint import DROP, Received, Reply, ScriptedEndpoint, _Connection, error


class BatchEndpoint(ScriptedEndpoint):
    """`handler` answers a batch's lines as well as single calls. With None for a line, the batch expires.

    A batch ends when it is looked at while `is_working` is set. `faults` are for the next creations:
    "unanswered" makes the batch and drops the connection, "lost" only drops it, and a Reply is sent as it is.
    """

    def __init__(self, handler):
        super().__init__(handler)
        self.RequestHandlerClass = _BatchConnection
        self.files, self.batches, self.faults, self.replies = {}, {}, [], []
        self.is_working, self.has_batch = threading.Event(), threading.Event()
        self.is_working.set()
        self.most_lines, self.ending = 50_000, "completed"
        """The first is the room in the queue, which batches that are in_progress take up."""
        self.root = "/v1"
        self.lock, self._numbers = threading.RLock(), itertools.count(1)

    def lines(self, batch):
        return [json.loads(line) for line in self.files[batch["input_file_id"]].splitlines()]

    @property
    def sizes(self):
        return [len(self.lines(batch)) for batch in self.batches.values()]

    def store(self, content):
        self.files[name := f"file-{next(self._numbers)}"] = content
        return name

    def create(self, body):
        fault = self.faults.pop(0) if self.faults else None
        if fault not in (None, "unanswered"):
            return DROP if fault == "lost" else fault
        batch = {"id": f"batch_{next(self._numbers)}", "object": "batch", "status": "validating", **body}
        self.batches[batch["id"]] = batch = batch | {"created_at": int(time.time())}
        lines = self.lines(batch)
        openai_types.check_request("/batches", body)
        for line in lines:
            openai_types.check_request(line["url"], line["body"])
        openai_types.check_reply("/batches", batch)
        assert {(line["method"], line["url"]) for line in lines} == {("POST", body["endpoint"])}
        assert len({line["custom_id"] for line in lines}) == len(lines)
        self.has_batch.set()
        return DROP if fault else Reply(batch)

    def page(self, query):
        """Two at a time, whatever the limit."""
        names = list(reversed(self.batches))
        names = names[names.index(query["after"][0]) + 1 :] if "after" in query else names
        return Reply({"data": [self.batches[name] for name in names[:2]], "has_more": len(names) > 2})

    def look_at(self, batch):
        if batch["status"] == "validating" and self.is_working.is_set():
            batch |= self._work(self.lines(batch))
        openai_types.check_reply("/batches", batch)
        return Reply(batch)

    def _work(self, lines):
        others = [each for each in self.batches.values() if each["status"] == "in_progress"]
        if len(lines) + sum(len(self.lines(each)) for each in others) > self.most_lines:
            problem = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}
            return {"status": "failed", "errors": {"data": [problem]}}
        good, bad, status = [], [], self.ending
        for line in reversed(lines):
            fields = {"custom_id": line["custom_id"], "response": None, "error": None}
            if reply := self.handler(Received(line["url"], {}, line["body"], 0)):
                response = {"status_code": reply.status, "body": reply.body}
                (good if reply.status == 200 else bad).append(fields | {"response": response})
            else:
                bad.append(
                    fields | {"error": {"code": "batch_expired", "message": "It was not run in time."}}
                )
                status = "expired" if status == "completed" else status
        self.replies += good
        return {
            "status": status,
            "request_counts": {"total": len(lines), "completed": len(good), "failed": len(bad)},
            **{
                name: self.store("\n".join(map(json.dumps, part)).encode()) if part else None
                for name, part in (("output_file_id", good), ("error_file_id", bad))
            },
        }


class _BatchConnection(_Connection):
    def do_POST(self):
        path = urlsplit(self.path).path.removeprefix(self.server.root)
        if path not in ("/files", "/batches"):
            return super().do_POST()
        content = self.rfile.read(int(self.headers["Content-Length"]))
        with self.server.lock:
            reply = self._upload(content) if path == "/files" else self.server.create(json.loads(content))
        self.close_connection = reply is DROP
        return None if reply is DROP else self._send(reply)

    def _upload(self, content):
        form = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + content)
        parts = {part.get_param("name", header="content-disposition"): part for part in form.get_payload()}
        assert (parts["purpose"].get_payload(), parts["file"].get_filename()[-6:]) == ("batch", ".jsonl")
        data = parts["file"].get_payload(decode=True)
        file = {"id": self.server.store(data), "object": "file", "bytes": len(data), "created_at": 0}
        file |= {"filename": parts["file"].get_filename(), "purpose": "batch", "status": "processed"}
        openai_types.check_reply("/files", file)
        return Reply(file)

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        with server.lock:
            match url.path.removeprefix(server.root).split("/")[1:]:
                case ["batches"]:
                    self._send(server.page(parse_qs(url.query)))
                case ["batches", name] if name in server.batches:
                    self._send(server.look_at(server.batches[name]))
                case ["files", name, "content"] if name in server.files:
                    self._send(Reply(server.files[name]))
                case _:
                    self._send(error(404, "No such object"))
