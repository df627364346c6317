"""A TCP relay on loopback whose open connections can be made to stay open and deliver nothing."""

import contextlib
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target_port, self.port, self.era = target_port, self.server_address[1], 0

    def deafen_open_connections(self):
        self.era += 1


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self.era = self.server.era
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            threading.Thread(target=self._copy, args=(target, self.request), daemon=True).start()
            self._copy(self.request, target)

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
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
