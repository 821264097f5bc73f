"""`steadyrun run --scheduler slurm` on a real slurmctld and Prometheus, with no Kubernetes."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from collector.events import Remedy
from detectors.causes import Cause
from recovery.actions import Exclude, Stop
from recovery.history import Stage
from recovery.slurm.cluster import SlurmCluster
from recovery.slurm.settings import SlurmSettings
from recovery.snapshot import Way
from steadyrun.store.database import Store
from steadyrun.store.history import find_attempts
from tests.conftest import ROOT, STEADYRUN
from tests.system.servers.monitoring import Prometheus
from tests.system.servers.process import Process, answers, free_port, wait_until

pytestmark = pytest.mark.system

TRAIN = f"{sys.executable} {ROOT}/examples/train.py --ranks 2 --steps 100 --save-every 2"
FAILS_ONCE = '[ -n "$SLURM_RESTART_COUNT" ] && exec sleep 1000\necho "Connection timed out"; exit 1'


@pytest.fixture
def operator(slurm, prometheus, receiver, tmp_path):
    started = []

    def start(*flags, path=slurm.path, prometheus=prometheus):
        command = [STEADYRUN, "run", "--scheduler", "slurm", "--interval", "1s", *flags]
        command += ["--prometheus", prometheus.url, "--webhook", receiver.url]
        log = tmp_path / f"operator-{len(started) + 1}.log"
        started.append(Process(command, log, cwd=tmp_path, env=os.environ | {"PATH": path}).start())
        return started[-1]

    yield start
    for process in started:
        process.kill()
        print(f"--- {process.log.name}\n{process.output()}")
    assert not any("Traceback" in process.output() for process in started)


def weights(folder):
    return np.load(folder / "checkpoint.npz")["weights"].tolist()


def test_an_xid_drains_its_node_and_the_trainer_resumes_on_the_others(
    slurm, operator, exporter, receiver, tmp_path
):
    # The first attempt trains too slowly to finish before the fault.
    script = (
        '[ -n "$SLURM_RESTART_COUNT" ] && pace=0 || pace=1.5\n'
        f"srun sh -c 'JOB_COMPLETION_INDEX=$SLURM_PROCID exec {TRAIN} run --step-seconds $0' $pace"
    )
    job = slurm.submit(script, folder=tmp_path)
    running = operator("--enforce")
    undisturbed = [*TRAIN.split(), tmp_path / "undisturbed", "--step-seconds", "0"]
    ranks = [
        subprocess.Popen(undisturbed, stdout=subprocess.DEVNULL, env={"JOB_COMPLETION_INDEX": rank})
        for rank in "01"
    ]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    running.wait_until((tmp_path / "run/checkpoint.npz").exists, "a checkpoint")
    assert slurm.nodes_of(job) == ["gpu01", "gpu02"]

    exporter.xid("gpu01", 79)
    slurm.wait_for(job, "COMPLETED", restarts=1)
    assert slurm.nodes_of(job) == ["gpu02", "gpu03"]
    assert slurm.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%x") == "gpu01"
    [(node, reason)] = slurm.drains().items()
    assert re.match(r"gpu01 steadyrun\[.+\] .*Xid 79", f"{node} {reason}")
    assert re.search(r"resumes from step [1-9]", (tmp_path / f"slurm-{job}.out").read_text())
    assert weights(tmp_path / "run") == weights(tmp_path / "undisturbed")
    running.wait_until(lambda: receiver.mentioning("gpu01"), "an alert")


def test_an_xid_that_only_the_agent_saw_drains_its_node(slurm, operator, exporter, tmp_path):
    kernel_log, port = tmp_path / "kern.log", free_port()
    kernel_log.touch()
    variables = {"STEADYRUN_SCHEDULER": "slurm", "STEADYRUN_AGENT__ADDRESS": "127.0.0.1"}
    variables["STEADYRUN_AGENT__STATE"] = str(tmp_path / "agent.json")
    command = [STEADYRUN, "agent", "--node", "gpu03", "--log", kernel_log, "--port", port]
    ready = answers(f"http://127.0.0.1:{port}/metrics")
    agent = Process(command, tmp_path / "agent.log", ready, env=os.environ | variables)
    targets = [*exporter.targets(), {"targets": [f"127.0.0.1:{port}"]}]
    prometheus = Prometheus(tmp_path / "prometheus", targets)
    try:
        prometheus.start()
        running = operator("--enforce", prometheus=prometheus)
        agent.start()
        with kernel_log.open("a") as log:
            log.write("NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n")
        [(node, reason)] = running.wait_until(slurm.drains, "a drain").items()
        assert (node, "Xid 79" in reason) == ("gpu03", True)
    finally:
        agent.kill()
        prometheus.kill()


def test_a_users_bug_is_not_requeued_nor_is_a_job_that_did_not_opt_in(
    slurm, operator, receiver, tmp_path
):
    other = slurm.submit(FAILS_ONCE, nodes=1, comment="", folder=tmp_path)
    slurm.wait_for(other, "FAILED")
    buggy = slurm.submit(f"{sys.executable} -c 'import apex'", folder=tmp_path)
    slurm.wait_for(buggy, "FAILED")
    running = operator("--enforce")

    running.wait_until(lambda: receiver.mentioning("No module named 'apex'"), "the owner's alert")
    output = tmp_path / f"slurm-{buggy}.out"
    running.wait_until(lambda: "steadyrun: GaveUp" in output.read_text(), "a word to the owner")
    for job in (buggy, other):
        assert slurm.job(job, "State: ,RestartCnt") == "FAILED 0"
    assert slurm.drains() == {}


def test_an_administrators_drain_is_left_alone_and_the_job_still_moves(
    slurm, operator, exporter, steadyrun, tmp_path
):
    job = slurm.submit("exec sleep 1000", folder=tmp_path)
    slurm.wait_for(job, "RUNNING")
    slurm.run("scontrol", "update", "NodeName=gpu01", "State=DRAIN", "Reason=new DIMM")
    running = operator("--enforce")
    running.wait_until(lambda: "3 nodes" in running.output(), "a first cycle")

    exporter.xid("gpu01", 79)
    slurm.wait_for(job, "RUNNING", restarts=1)
    assert slurm.nodes_of(job) == ["gpu02", "gpu03"]
    assert steadyrun("release", "gpu01").returncode == 0
    running.wait_until(lambda: "release" in running.output(), "the order to be done")
    assert slurm.drains() == {"gpu01": "new DIMM"}


@pytest.mark.parametrize(
    "last_command",
    ["requeue*", "update*held-until=*", "update*ExcNodeList=*"],
    ids=["after the requeue", "between hold and release", "after the release"],
)
def test_an_operator_killed_midway_leaves_no_job_held_and_retries_once(
    last_command, slurm, operator, tmp_path
):
    deadly = tmp_path / "bin/scontrol"
    deadly.parent.mkdir()
    deadly.write_text(
        f'#!/bin/sh\n{slurm.bin}/scontrol "$@" || exit\n'
        f'case "$*" in {last_command}) kill -9 $PPID;; esac\n'
    )
    deadly.chmod(0o755)
    job = slurm.submit(FAILS_ONCE, folder=tmp_path)
    first = operator("--enforce", path=f"{deadly.parent}:{slurm.path}")
    assert wait_until(lambda: first.exit_code, "the operator's death") == -9

    second = operator("--enforce")
    slurm.wait_for(job, "RUNNING", restarts=1)

    def attempts():
        with (
            Store.for_reading(f"sqlite:///{tmp_path}/steadyrun.db") as store,
            store.reading() as at,
        ):
            return sorted(find_attempts(at), key=lambda attempt: attempt.number)

    second.wait_until(lambda: attempts()[-1].stage is Stage.LIVE, "the retry to be recorded")
    failed, retry = attempts()
    assert (failed.cause, failed.stage, retry.chain) == (Cause.NETWORK, Stage.RETRIED, failed.chain)
    assert slurm.job(job, "State: ,RestartCnt") == "RUNNING 1"


def test_doctor_passes_and_lift_starts_a_held_job_and_resumes_only_our_drain(
    slurm, prometheus, steadyrun, tmp_path
):
    job = slurm.submit("exec sleep 1000", nodes=1, folder=tmp_path)
    slurm.wait_for(job, "RUNNING")
    doctor = steadyrun("doctor", "--scheduler", "slurm", "--prometheus", prometheus.url)
    assert doctor.returncode == 0, doctor.stdout
    assert "Kubernetes" not in doctor.stdout

    slurm.run("scontrol", "update", "NodeName=gpu03", "State=DRAIN", "Reason=new DIMM")
    cluster = SlurmCluster(SlurmSettings())
    [running] = cluster.snapshot().jobs.values()
    cluster.apply(Exclude("gpu01", "m-1", Remedy.REBOOT, "Xid 79"))
    cluster.apply(Stop(running.ref, running.run, Way.IN_PLACE, "Xid 79"))
    lifted = steadyrun("lift", "--scheduler", "slurm")

    assert (lifted.returncode, lifted.stdout) == (0, f"started {job}\nreleased gpu01\n")
    slurm.wait_for(job, "RUNNING", restarts=1)
    assert (slurm.nodes_of(job), slurm.drains()) == (["gpu02"], {"gpu03": "new DIMM"})
