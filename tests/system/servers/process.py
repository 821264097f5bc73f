"""A server as a child process on loopback, and how to wait for it."""

import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

# Where it can, a server dies with the test run, however that ends.
_TIED_TO_US = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
_given_out = set()


def free_port():
    """Below the ephemeral range, so that no client takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _given_out:
            _given_out.add(port)
            return port


def wait_until(condition, what="", timeout=120, every=0.1):
    """The first true value of `condition()`. A server that does not answer yet counts as false."""
    began = time.monotonic()
    while True:
        try:
            if value := condition():
                return value
        except (requests.ConnectionError, requests.Timeout) as error:
            value = error
        waited = time.monotonic() - began
        if waited > timeout:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last saw {value!r}")
        # Asking often would take the processor from the server that we wait for.
        time.sleep(every * min(1 + waited, 4))


def answers(url):
    return lambda: requests.get(url, timeout=5).ok


class Process:
    def __init__(self, command, log, ready=None, **options):
        self.command = [str(part) for part in command]
        self.log = log
        self._ready = ready
        self._options = options
        self._child = None

    @property
    def pid(self):
        return self._child.pid

    @property
    def exit_code(self):
        return self._child.poll()

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def start(self):
        """Does nothing if it is running."""
        if not self.running:
            with self.log.open("ab") as log:
                self._child = subprocess.Popen(
                    _TIED_TO_US + self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    **self._options,
                )
            if self._ready:
                self.wait_until(self._ready, f"{self.command[0]} to start")
        return self

    def wait_until(self, condition, what="", timeout=120):
        """Fails at once if the process ends first, and shows the end of its log."""

        def check():
            assert self.running, f"exited with {self.exit_code} before {what or condition}"
            return condition()

        try:
            return wait_until(check, what or str(condition), timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n--- {self.log}\n{self.output()[-4000:]}") from None

    def stop(self, how=signal.SIGTERM, grace=30):
        """Its exit code."""
        if self.running:
            self._child.send_signal(how)
            self.thaw()
            try:
                self._child.wait(grace)
            except subprocess.TimeoutExpired:
                self._child.kill()
        return self._child and self._child.wait()

    def kill(self):
        self.stop(signal.SIGKILL)

    def freeze(self):
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._child.send_signal(signal.SIGCONT)


class LocalServer:
    """An HTTP server in a thread of the test run. Subclasses write `answer`."""

    def __init__(self, tls=None):
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._tls = tls
        self._server = None

    def answer(self, request, body):
        """The status and the text of the reply; or None, having replied through `request`."""
        raise NotImplementedError

    def start(self):
        if self._server is None:
            self._server = _QuietServer(("127.0.0.1", self.port), _Handler)
            self._server.answer = self.answer
            if self._tls:
                self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
            threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()
            self._server = None


class _QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # a client that hangs up is no error
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def _handle(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if reply := self.server.answer(self, body):
            status, text = reply
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle  # noqa: N815

    def log_message(self, *args):
        pass
