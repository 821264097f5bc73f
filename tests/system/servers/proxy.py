"""A proxy in front of the API server, to see a client's writes and to break its connection."""

import json
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass

import requests

from tests.system.servers.process import LocalServer


@dataclass(frozen=True)
class Write:
    method: str
    path: str
    body: dict


class Proxy(LocalServer):
    """`before` and `after` get each Write. If one returns true, the client hears nothing more."""

    def __init__(self, cluster):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(cluster.certificate, cluster.key)
        super().__init__(tls)
        self.cluster = cluster
        self.kubeconfig = cluster.write_kubeconfig(f"proxy-{self.port}", url=self.url)
        self.writes = []
        """Those that it has passed on."""
        self.before = self.after = lambda write: False
        self._connections = []

    def stop(self):
        """Also cuts the watches that are open."""
        super().stop()
        while self._connections:
            with suppress(OSError):
                self._connections.pop().shutdown(socket.SHUT_RDWR)

    def answer(self, request, body):
        self._connections.append(request.connection)
        write = request.command != "GET" and Write(request.command, request.path, json.loads(body))
        if write and self.before(write):
            return
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        try:
            reply = self.cluster.request(
                request.command, request.path, headers, data=body, stream=True, timeout=600
            )
            with reply:
                if write:
                    self.writes.append(write)
                    if self.after(write):
                        return
                request.send_response(reply.status_code)
                request.end_headers()
                for piece in reply.iter_content(None):
                    request.wfile.write(piece)
        except requests.RequestException:
            pass  # The client sees its connection end, as it would without us.
        return
