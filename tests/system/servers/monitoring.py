"""Prometheus, VictoriaMetrics and Alertmanager."""

import json

import requests

from tests.system.servers.fetch import program
from tests.system.servers.process import Process, answers, free_port
from tests.system.servers.remote_write import write_requests


class _WebServer(Process):
    def __init__(self, name, folder, address_flag, health, *flags):
        folder.mkdir(parents=True, exist_ok=True)
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        command = [program(name), f"{address_flag}={address}", *flags]
        super().__init__(command, folder / f"{name}.log", answers(self.url + health), cwd=folder)

    def call(self, method, path, **options):
        response = requests.request(method, self.url + path, timeout=120, **options)
        response.raise_for_status()
        return response

    def query(self, expression):
        reply = self.call("GET", "/api/v1/query", params={"query": expression})
        return reply.json()["data"]["result"]


class Prometheus(_WebServer):
    """Scrapes `targets` (its `static_configs`)."""

    def __init__(self, folder, targets=(), interval="1s", flags=()):
        flags = ["--storage.tsdb.retention.time=100y", "--web.enable-admin-api", *flags]
        flags += ["--web.enable-remote-write-receiver"]
        super().__init__("prometheus", folder, "--web.listen-address", "/-/ready", *flags)
        scrape = {"job_name": "dcgm-exporter", "static_configs": list(targets)}
        config = {"global": {"scrape_interval": interval}, "scrape_configs": [scrape]}
        (folder / "prometheus.yml").write_text(json.dumps(config))

    def load(self, series):
        """Store (labels, times, values), none more than an hour older than what it holds."""
        for body in write_requests(series):
            self.call("POST", "/api/v1/write", data=body)

    def forget(self):
        """Drop every sample so far."""
        everything = {"match[]": '{__name__=~".+"}'}
        self.call("POST", "/api/v1/admin/tsdb/delete_series", params=everything)


class VictoriaMetrics(_WebServer):
    def __init__(self, folder, flags=()):
        flags = [f"-storageDataPath={folder}/data", "-retentionPeriod=100y", *flags]
        super().__init__("victoria-metrics", folder, "-httpListenAddr", "/health", *flags)

    def load(self, samples):
        """Store lines like `name{label="x"} VALUE MILLISECONDS`. They show up within seconds."""
        self.call("POST", "/api/v1/import/prometheus", data=samples)
        self.call("GET", "/internal/force_flush")


class Alertmanager(_WebServer):
    def __init__(self, folder):
        flags = [f"--config.file={folder}/config.yml", f"--storage.path={folder}/data"]
        flags += ["--cluster.listen-address="]
        super().__init__(
            "prometheus-alertmanager", folder, "--web.listen-address", "/-/ready", *flags
        )
        (folder / "usr").symlink_to(program("prometheus-alertmanager").parent.parent)
        config = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
        (folder / "config.yml").write_text(json.dumps(config))

    def alerts(self):
        """Those that are firing."""
        return self.call("GET", "/api/v2/alerts").json()
