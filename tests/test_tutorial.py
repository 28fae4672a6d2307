"""The tutorial's commands, run as they are written."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd

from fedxai import load_model
from fedxai_security.ledger.ledger import read_ledger
from fedxai_services.simulation.local import free_address

TUTORIAL = Path(__file__).parent.parent / "docs/tutorial.md"


def test_the_tutorial_runs_a_whole_study_on_under_two_fifths_of_the_budget(tmp_path, tool):
    blocks = re.findall(r"^```sh\n(.*?)^```", TUTORIAL.read_text(), re.MULTILINE | re.DOTALL)
    # Only the port differs, so that the test runs beside anything else.
    script = "".join(blocks).replace(":8443", ":" + free_address().rpartition(":")[2])
    (tmp_path / "tutorial.sh").write_text(script + "wait\n")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (
        (tmp_path / "output").open("wb") as output,
        subprocess.Popen(
            [tool("bash"), "-c", "yes | bash -exo pipefail tutorial.sh"],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as shell,
    ):
        try:
            shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed = (tmp_path / "output").read_text()
    assert shell.returncode == 0, printed[-5000:]

    hospitals = [tmp_path / f"hospital-{n}" for n in (1, 2, 3)]
    cas = {(folder / "ca/ca.crt").read_bytes() for folder in (*hospitals, tmp_path / "coordinator")}
    assert len(cas) == 4
    for folder in hospitals:
        standing = read_ledger(folder / "state")[-1].link.record.standing
        assert standing.budget.epsilon == 10 and 0.2 < standing.share_used < 0.4
    assert "\nIt is flagged.\n" in printed
    for name, method in (("rules", "tsk"), ("curves", "additive")):
        model = load_model(tmp_path / f"{name}.json")
        assert model.method == method and model.headline.value < 2
    stays = pd.read_csv(tmp_path / "data/hospital-1.csv")["stay (days)"]
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert stays.between(predictions["low"], predictions["high"]).mean() > 0.75
