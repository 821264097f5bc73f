"""What a user installs works outside the checkout: tables, migrations and pages are inside."""

import json
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.conftest import ROOT
from tests.system.servers.process import Process, answers, free_port

pytestmark = pytest.mark.system

PACKAGES = ("collector", "detectors", "recovery", "steadyrun", "dashboards", "runbooks")


def run(*command, cwd, ok=(0,)):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode in ok, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_holds_every_file_and_runs_on_its_own(tmp_path):
    pip = (sys.executable, "-m", "pip", "--quiet")
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, cwd=tmp_path)
    [wheel] = tmp_path.glob("steadyrun-*.whl")
    files = (path for name in PACKAGES for path in (ROOT / name).rglob("*") if path.is_file())
    sources = {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
    assert sources <= set(zipfile.ZipFile(wheel).namelist())

    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    run(*pip, "--python", "env/bin/python", "install", "--no-deps", wheel, cwd=tmp_path)
    # The dependencies are borrowed. A path named here is not searched for our editable install.
    [site] = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    steadyrun = tmp_path / "env/bin/steadyrun"

    (tmp_path / "dmesg.log").write_text(
        "[912.4] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"
    )
    scanned = run(
        steadyrun, "scan", "dmesg.log", "--database", "a.db", "--json", cwd=tmp_path, ok=(1,)
    )
    assert [event["code"] for event in json.loads(scanned)["events"]] == [79]
    assert "bus" in run(steadyrun, "runbook", "xid-79", cwd=tmp_path)
    port = free_port()
    command = [steadyrun, "dashboard", "--database", "a.db", "--port", port]
    is_up = answers(f"http://127.0.0.1:{port}/_stcore/health")
    dashboard = Process(command, tmp_path / "log", ready=is_up, cwd=tmp_path)
    try:
        dashboard.start()
    finally:
        dashboard.stop()
