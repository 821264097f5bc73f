import pytest

from tests.system.servers import manifests
from tests.system.servers.process import wait_until


class Training:
    """A running 4-pod job, one of whose nodes is about to fail."""

    def __init__(self, kube, kubelet, exporter, receiver):
        self.kube, self.kubelet, self.exporter, self.receiver = kube, kubelet, exporter, receiver
        kube.create(manifests.job())
        wait_until(lambda: len(self.nodes()) == 4, "the job to run")
        self.victim = min(self.nodes())

    def nodes(self):
        return set(self.kube.running("train").values())

    def fail(self):
        self.exporter.xid(self.victim, 79)

    def has_recovered(self):
        return len(self.nodes() - {self.victim}) == 4 and self.alerts()

    def alerts(self):
        """Delivery is at least once, so an alert that is sent again counts once."""
        bodies = self.receiver.mentioning(self.victim, "Xid 79")
        return {body["id"] for body in bodies if body["event"] == "opened"}

    def assert_recovered_once(self):
        assert self.kube.taints() == {self.victim}
        assert len(self.kubelet.started) == 8
        assert not self.kubelet.overlaps
        assert len(self.alerts()) == 1


@pytest.fixture
def training(kube, kubelet, exporter, receiver):
    return Training(kube, kubelet, exporter, receiver)


def says(process, words):
    return process.wait_until(lambda: words in process.output(), f"{words!r} in the log")


def sees_all(process):
    says(process, "8 of 8 nodes report")
    return process
