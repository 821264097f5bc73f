import os
import subprocess
import sys

import pytest

from tests.conftest import STEADYRUN


@pytest.mark.slow
@pytest.mark.parametrize(
    "suite", ["kernel", "real", "synthetic", "jobs", "checkpoints", "offenders"]
)
def test_the_acceptance_suite_holds(suite, shared):
    done = subprocess.run(
        [sys.executable, shared / "acceptance/accept.py", suite],
        env=os.environ | {"STEADYRUN": STEADYRUN},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
