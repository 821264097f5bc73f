import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent
STEADYRUN = str(Path(sys.executable).with_name("steadyrun"))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def missing(reason):
    """Skip a test that lacks something, except in CI, where everything must run."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data, which is not part of the project."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        missing("the acceptance cases and samples are not in ../shared")
    return folder


@pytest.fixture
def steadyrun(tmp_path):
    """Run the installed command as a user would, in an empty folder."""

    def run(*args, env=None, **options):
        done = subprocess.run(
            [STEADYRUN, *map(str, args)],
            capture_output=True,
            cwd=tmp_path,
            env=os.environ | (env or {}),
            **{"text": True, "timeout": 300} | options,
        )
        assert "Traceback" not in str(done.stderr), done.stderr
        return done

    return run
