"""The real engine behind a relay that holds one request back, as a loaded machine would by chance."""

import contextlib
import re
import socket
import socketserver
import threading
import time

DELAY_SECONDS = 0.5


class BusyEngine(socketserver.ThreadingUnixStreamServer):
    """`reached` is set when the `count`-th request that matches `pattern` arrives, and `done` at its answer."""

    daemon_threads = True

    def __init__(self, engine, path, pattern, count):
        super().__init__(str(path), _Relay)
        self.env = engine.env | {"DOCKER_HOST": f"unix://{path}"}
        self.upstream = engine.env["DOCKER_HOST"].removeprefix("unix://")
        self.reached, self.done = threading.Event(), threading.Event()
        self._pattern, self._left = re.compile(pattern.encode()), count
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def holds(self, data):
        if not self._pattern.match(data):
            return False
        self._left -= 1
        return self._left == 0


class _Relay(socketserver.BaseRequestHandler):
    held = False

    def handle(self):
        with socket.socket(socket.AF_UNIX) as engine, contextlib.suppress(OSError):
            engine.connect(self.server.upstream)
            threading.Thread(target=self._answer, args=(engine,), daemon=True).start()
            while data := self.request.recv(1 << 16):
                if self.server.holds(data):
                    self.held = True
                    time.sleep(0.1)  # for the rest of the request
                    self.server.reached.set()
                    time.sleep(DELAY_SECONDS)
                engine.sendall(data)
            if self.held:  # whether or not anyone still listens
                self.server.done.wait(30)
            engine.shutdown(socket.SHUT_RDWR)

    def _answer(self, engine):
        with contextlib.suppress(OSError):
            while data := engine.recv(1 << 16):
                if self.held:
                    self.server.done.set()
                self.request.sendall(data)
