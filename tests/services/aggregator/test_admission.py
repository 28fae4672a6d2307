"""Which clients a job starts with, between the real services."""

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from fedxai_core.errors import FedxaiError
from fedxai_services.cli.main import app
from tests.security.harness import PRIVATE, some_rows
from tests.services.federations import (
    eventually,
    federation_of,
    finished,
    in_threads,
    model_of,
    run_job,
)


def federation_with(folder, count, **policies):
    federation = federation_of(folder, [some_rows(1500, seed) for seed in range(count)], {})
    for name, policy in policies.items():
        path = federation.config(name)
        path.write_text(path.read_text().replace("policy: {}", f"policy: {policy}"))
    return federation


def test_one_exhausted_client_need_not_stop_the_others(tmp_path):
    federation = federation_with(tmp_path, 4, c2="{epsilon: 1}")
    with in_threads(federation) as (_, clients), federation.remote() as remote:
        assert run_job(federation, PRIVATE).error.startswith("c2 refused: the job does not fit")
        assert not any(client.ledger.standing.spent for client in clients.values())
        assert "c2 refused" in run_job(federation, replace(PRIVATE, min_clients=4)).error
        for spec, why in [
            (replace(PRIVATE, min_clients=3), "it refused: the job does not fit"),
            (replace(PRIVATE, clients=("c3", "c0", "c1")), "the job does not name it"),
        ]:
            assert remote.plan(spec).fits and not remote.plan(PRIVATE).fits
            model = model_of(federation, run_job(federation, spec))
            assert (model.privacy.colluders, model.privacy.smallest_cohort) == (1, 3)
            assert f"Took part: c0, c1, c3. Did not: c2 ({why}" in " ".join(model.notes)
        assert clients["c2"].ledger.standing.spent == 0
        for named, message in (("c0", "c1"), "at least 3 clients"), (("c0", "c9"), "does not hold"):
            with pytest.raises(FedxaiError, match=message):
                run_job(federation, replace(PRIVATE, clients=named))


def test_a_job_waits_for_its_approval_and_spends_nothing_until_then(tmp_path):
    federation = federation_with(tmp_path, 3, c1="{requireApproval: true}")

    def owner(*words):
        result = CliRunner().invoke(
            app, ["ledger", *words, "--config", str(federation.config("c1"))]
        )
        assert result.exit_code == 0, result.exception
        return result.stdout

    with in_threads(federation) as (_, clients), federation.remote() as remote:
        remote.submit(PRIVATE, "study")
        step = eventually(lambda: "approve" in (step := remote.get("study").step) and step)
        name, listing = step.strip("`").split()[-1], owner("pending")
        assert f"{name}: job study, epsilon 3" in listing and '"name": "y"' in listing
        assert not any(client.ledger.standing.spent for client in clients.values())
        owner("approve", name)
        assert finished(federation, "study").phase == "succeeded"
        assert owner("pending") == "No job is waiting.\n"
