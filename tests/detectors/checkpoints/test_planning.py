from math import sqrt

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.checkpoints.checkpoint import Bottleneck, Checkpoint, CheckpointKind
from detectors.checkpoints.planning import best_work_between_saves, intervals, scaling, useful_share

DAY = 86400


def save(start=0, took=100, paused=100, nodes=60, size=1e12, job="a"):
    figures = start, start + took, size, "nas:/c", nodes, 8 * nodes, paused
    return Checkpoint(f"{job}-{start}", job, CheckpointKind.SAVE, *figures, Bottleneck.CLIENT)


def test_the_knee_is_where_more_nodes_stop_adding_throughput():
    sizes = {2: 2e11, 4: 4e11, 16: 15e11, 60: 18e11}
    points = scaling(save(nodes=nodes, size=size) for nodes, size in sizes.items())
    assert [(point.nodes, point.throughput, point.knee) for point in points] == [
        (2, 2e9, False),
        (4, 4e9, False),
        (16, 15e9, False),
        (60, 18e9, True),
    ]


def test_jobs_of_one_size_make_no_curve():
    assert scaling([save(), save(3600)]) == []


def test_the_interval_and_its_gain_agree_with_youngs_rule_of_thumb():
    [advice] = intervals([save(start) for start in range(0, DAY, 12 * 3600)], node_mtbf=240 * DAY)
    mtbf, young = 4 * DAY, sqrt(2 * 100 * 4 * DAY)
    waste_now, waste_then = (100 / gap + gap / (2 * mtbf) for gap in (12 * 3600, young))
    assert (advice.job_mtbf, advice.save_cost, advice.current) == (mtbf, 100, 12 * 3600)
    assert advice.recommended == pytest.approx(young, rel=0.01)
    expected = (waste_now - waste_then) * 24 * 480
    assert advice.gpu_hours_saved_per_day == pytest.approx(expected, rel=0.05)


@given(cost=st.floats(1, 3600), mtbf=st.floats(3600, 1e8), factor=st.floats(0.1, 10))
def test_no_other_interval_does_noticeably_better(cost, mtbf, factor):
    best = best_work_between_saves(cost, mtbf)
    assert useful_share(best * factor, cost, mtbf) <= useful_share(best, cost, mtbf) + 1e-3


def test_an_asynchronous_save_is_not_advised_more_often_than_it_can_be_written():
    [advice] = intervals([save(took=1500, paused=0)], node_mtbf=60 * DAY)
    assert (advice.recommended, advice.current, advice.gpu_hours_saved_per_day) == (
        1500,
        None,
        None,
    )
