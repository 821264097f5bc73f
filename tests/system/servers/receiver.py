"""A webhook that keeps what it is sent."""

import json

from tests.system.servers.process import LocalServer


class Receiver(LocalServer):
    def __init__(self):
        super().__init__()
        self.received = []
        """The JSON body of each request that it accepted."""
        self.status = 200

    def answer(self, request, body):
        status = self.status
        if status < 300:
            self.received.append(json.loads(body))
        return status, "ok"

    def mentioning(self, *words):
        return [body for body in self.received if all(word in json.dumps(body) for word in words)]
