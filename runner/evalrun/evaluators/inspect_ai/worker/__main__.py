"""Forks once for each connection that it is sent, and ends when the sender is gone."""

import importlib
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from evalrun.evaluators.inspect_ai.worker import jobs


def main() -> None:
    with suppress(ImportError):  # or each fork would take a second to import it for its first sample
        importlib.import_module("inspect_ai.model._openai_responses")
    requests = socket.socket(fileno=int(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            jobs.serve(Connection(descriptors[0]))
        os.close(descriptors[0])
    os._exit(0)


if __name__ == "__main__":
    main()
