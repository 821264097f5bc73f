from functools import partial

import pytest

from tests.recovery.planner.world import SCHEDULERS, World


@pytest.fixture(params=SCHEDULERS)
def make_world(request):
    """Every test of the planner runs, unchanged, for both schedulers."""
    return partial(World, request.param)


@pytest.fixture
def world(make_world):
    return make_world()
