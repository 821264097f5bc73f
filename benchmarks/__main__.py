"""`python -m benchmarks [NAME...]`: run each benchmark in its own process, and print one table."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import FIGURES_FILE, Figure, report


def benchmarks() -> list[str]:
    """The modules here that run as scripts."""
    files = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    return [file.stem for file in files if '__name__ == "__main__"' in file.read_text()]


def main(names: list[str]) -> int:
    if unknown := sorted(set(names) - set(benchmarks())):
        sys.exit(f"error: no benchmark {unknown[0]}. Choose from: {', '.join(benchmarks())}.")
    broken = []
    with tempfile.NamedTemporaryFile("r") as collected:
        for name in names or benchmarks():
            print(f"running benchmarks.{name}", flush=True)
            command = [sys.executable, "-m", f"benchmarks.{name}"]
            if subprocess.run(command, env=os.environ | {FIGURES_FILE: collected.name}).returncode:
                broken.append(name)
        figures = [Figure(**json.loads(line)) for line in collected]
    report(*figures)
    if broken:
        print(f"error: these did not finish: {', '.join(broken)}.", file=sys.stderr)
    return int(bool(broken) or any(figure.missed for figure in figures))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
