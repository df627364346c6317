"""The tests reach the cluster as users do: through kubectl and helm."""

import contextlib
import json
import os
import re
import subprocess
import threading
import time

WAIT_SECONDS = int(os.environ.get("E2E_WAIT_SECONDS", 600))
_OUTAGE = re.compile(
    "was refused|connection refused|connection reset|connection lost|EOF|ServiceUnavailable|unable to handle"
)
api_may_be_down = threading.Event()


class CommandFailed(Exception):
    pass


def command(*arguments, stdin=None):
    done = subprocess.run([str(a) for a in arguments], input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise CommandFailed(f"{' '.join(map(str, arguments))}: {done.stderr}")
    return done.stdout


def kubectl(*arguments, stdin=None):
    """Sits out a restart of the API server."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            return command("kubectl", *arguments, stdin=stdin)
        except CommandFailed as error:
            if not (api_may_be_down.is_set() and _OUTAGE.search(str(error))) or time.monotonic() > deadline:
                raise
        time.sleep(0.5)


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "--output=json"))


def apply(body, *arguments):
    return json.loads(kubectl("apply", "--output=json", "-f", "-", *arguments, stdin=json.dumps(body)))


def patch_status(kind, name, status, *arguments):
    patch = json.dumps({"status": status})
    kubectl("patch", kind, name, "--subresource=status", "--type=merge", "--patch", patch, *arguments)


@contextlib.contextmanager
def watching(path, handle):
    """Calls handle(type, object) on a thread, for all that exists and each change after."""

    def follow():
        while not stopping.is_set():
            with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                processes.append(process)
                for event in map(json.loads, (line for line in process.stdout if line.endswith(b"\n"))):
                    if event["type"] != "ERROR":
                        handle(event["type"], event["object"])
            stopping.wait(0.5)

    arguments = ["kubectl", "get", "--raw", f"{path}?watch=1&resourceVersion=0&timeoutSeconds=86400"]
    processes, stopping, thread = [], threading.Event(), threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        while thread.is_alive():
            for process in processes:
                process.terminate()
            thread.join(0.1)


def eventually(look, what, pause=0.5):
    """The first true answer of look()."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (answer := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return answer
