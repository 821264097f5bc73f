import pytest

from steadyrun.store.database import Store, StoreKind
from tests.steadyrun.alerts.stories import URL, Cycles, Scripted


@pytest.fixture
def store(tmp_path):
    with Store.for_writing(f"sqlite:///{tmp_path}/store.db", StoreKind.LIVE) as opened:
        yield opened


@pytest.fixture
def cycles(store):
    """An enforcing operator with a lone --webhook."""
    return Cycles(store, webhook=URL)


@pytest.fixture
def scripted():
    servers = []

    def start(*script):
        servers.append(Scripted(*script).start())
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
