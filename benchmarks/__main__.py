"""`python -m benchmarks [NAME...]` runs the benchmarks and writes docs/benchmarks.md.

With names, it runs only those, and keeps the page's other sections.
"""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import HERE

SECTIONS = (
    "accuracy",
    "privacy",
    "additive",
    "reported_error",
    "fedavg",
    "secure_sum",
    "rounds",
    "jobs",
    "learner",
    "scale",
    "reading",
    "commands",
    "python_api",
    "outcomes",
    "study",
    "audit",
    "timing",
    "memory",
    "state",
    "soak",
)
PAGE = HERE.parent / "docs/benchmarks.md"


def _introduction() -> str:
    processors = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{os.cpu_count()} cores ({next(iter(processors), platform.machine())})"
    return f"""# Benchmarks

`make bench` writes this page. It ran on {machine} with Python {platform.python_version()}, and each
peer ran beside fedxai on that machine. It needs the public data sets under `FEDXAI_DATA`:
[paper.md](paper.md) says where to get them, and holds the comparison with the published method.
`python -m benchmarks NAME` renews one section.
"""


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"there is no benchmark {', '.join(unknown)}: choose from {', '.join(SECTIONS)}")
    for name in names or SECTIONS:
        # A process each, so that no benchmark inherits another's imports, threads or memory.
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stderr[-5000:]}\nthe benchmark {name} failed")
        print(done.stdout, flush=True)
        _, *parts = re.split(r"<!-- (\w+) -->\n", PAGE.read_text() if PAGE.exists() else "")
        sections = dict(zip(parts[::2], parts[1::2], strict=True)) | {name: done.stdout}
        body = [f"<!-- {n} -->\n{sections[n].strip()}\n" for n in SECTIONS if n in sections]
        PAGE.write_text("\n".join([_introduction(), *body]))


main(sys.argv[1:])
