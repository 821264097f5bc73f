import pytest

from steadyrun.store.database import Store, StoreKind
from tests.system.conftest import postgres, postgres_server  # noqa: F401


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.system)])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(url):
    with Store.for_writing(url, StoreKind.LIVE) as opened:
        yield opened
