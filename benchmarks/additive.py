"""`additive` on the regression and yes/no suites, exact and private, beside gradient boosting."""

from benchmarks.accuracy import suites
from benchmarks.harness import show


def run(quick: bool = False) -> str:
    return f"## Rules that add up\n\n{suites('additive', quick)}\n"


if __name__ == "__main__":
    show(run)
