"""A TCP relay on loopback that can go deaf, or have a `fault`: down, slow, or answering 503."""

import contextlib
import socket
import socketserver
import threading
import time

_SLOW_DOWN = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target_port, self.port, self.era = target_port, self.server_address[1], 0
        self.fault = None

    def deafen_open_connections(self):
        self.era += 1


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self.era = self.server.era
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.target_port)) as target,
        ):
            threading.Thread(target=self._copy, args=(target, self.request), daemon=True).start()
            self._copy(self.request, target)

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                fault = self.server.fault if source is self.request else None
                if fault == "503":
                    source.sendall(_SLOW_DOWN)
                if fault in ("503", "down"):
                    return
                time.sleep(2 if fault == "slow" else 0)
                if self.era == self.server.era:
                    sink.sendall(data)
            if self.era == self.server.era:
                sink.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def in_background(server):
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
