"""The two containers of a serving pod, against a real aggregator."""

from contextlib import suppress

from fedxai_core.codec import digest
from fedxai_core.errors import FedxaiError
from fedxai_core.schema import Column, Schema
from fedxai_core.spec import JobSpec, RuleOptions
from fedxai_services.config import CallerConfig, load
from fedxai_services.kube.follow import catch_up
from tests.security.harness import some_rows
from tests.services.federations import federation_of, in_threads, run_job
from tests.services.serving.servers import caller


def test_it_serves_the_promoted_model_and_restarts_without_the_aggregator(tmp_path):
    federation = federation_of(tmp_path, [some_rows(100, seed) for seed in range(3)])
    config, path = load(federation.config("operator"), CallerConfig), tmp_path / "served.json"
    call, jobs = caller(path), {}

    def served():
        with suppress(FedxaiError):
            catch_up(config, "default", path)
        return jobs.get(call(json={"rows": [{"a": 1, "b": 2}]}).json().get("model"))

    with in_threads(federation), federation.remote() as remote:
        assert served() is None
        for name in "ab":
            schema, rules = Schema(Column("y"), (Column(name),)), RuleOptions(max_rules=1)
            run_job(federation, JobSpec(schema, exact=True, holdout=0, rules=rules), name)
            jobs[digest(remote.model(name)).hex()] = name
        assert served() == "a"
        remote.promote("b")
        assert served() == "b"
        remote.withdraw()
        assert served() == "a"
    call = caller(path)
    assert served() == "a"
