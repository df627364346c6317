"""The tests reach the cluster as users do: through kubectl and helm."""

import contextlib
import json
import subprocess
import threading
import time

WAIT_SECONDS = 600


class CommandFailed(Exception):
    pass


def command(*arguments, stdin=None):
    done = subprocess.run([str(a) for a in arguments], input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise CommandFailed(f"{' '.join(map(str, arguments))}: {done.stderr}")
    return done.stdout


def kubectl(*arguments, stdin=None):
    return command("kubectl", *arguments, stdin=stdin)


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
        for line in process.stdout:
            event = json.loads(line)
            handle(event["type"], event["object"])

    arguments = ["kubectl", "get", "--raw", f"{path}?watch=1&resourceVersion=0&timeoutSeconds=86400"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            process.terminate()
            thread.join()


def eventually(look, what, pause=0.5):
    """The first true answer of look()."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (answer := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return answer
