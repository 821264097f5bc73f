"""`python -m tests.system.servers` fetches every server ahead of the tests."""

import sys

from tests.system.servers.fetch import CONDA_FORGE, DEBIAN, UnavailableError, fetch

for package in CONDA_FORGE | DEBIAN:
    try:
        print(f"{package}: {fetch(package)}", flush=True)
    except UnavailableError as error:
        print(f"warning: {error}. The tests that need it will be skipped.", file=sys.stderr)
