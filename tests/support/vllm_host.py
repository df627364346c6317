"""The far end of RemoteVllm: starts the engine that it is sent, and then calls its methods."""

import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from evalrun import engines


def _serve(line):
    engine = None
    with suppress(EOFError):
        while True:
            first, *arguments = line.recv()
            try:
                if engine is None:
                    engine, result = engines.start("vllm", first), None
                else:
                    result = getattr(engine, first)(*arguments)
            except Exception as error:
                sys.excepthook(*sys.exc_info())
                result = error
            line.send(result)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
