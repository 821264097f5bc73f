import subprocess
import sys

import pytest

from tests.collector.agent.host import Host
from tests.collector.kernel.logs import xid

pytestmark = pytest.mark.slow


def test_without_kubernetes_the_agent_counts_events_and_stops_cleanly(tmp_path, steadyrun):
    host = Host(tmp_path)
    agent = host.agent().start()
    try:
        host.say(xid(), xid())
        (sample,) = agent.wait_until(lambda: host.samples("steadyrun_agent_events_total"))
        second = steadyrun(*agent.command[1:], env={"KUBERNETES_SERVICE_HOST": ""})
    finally:
        exit_code = agent.stop()
    assert (sample.value, sample.labels["code"], sample.labels["node"]) == (1, "79", "gpu03")
    assert (exit_code, second.returncode) == (0, 2)
    assert f"port {host.port}: Address already in use" in second.stderr
    assert "Xid 79 (fell off the bus)" in agent.output()


def test_the_agent_loads_neither_numpy_nor_the_kubernetes_client():
    code = "import sys, steadyrun.commands.agent; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "kubernetes", "sqlalchemy", "pyarrow"} & set(loaded.stdout.split())
