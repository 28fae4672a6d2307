"""What verification might find, put together by hand."""

from msgspec.structs import replace

from fedxai_security.audit.verify.verdict import (
    ClientFinding,
    Event,
    JobFinding,
    NoiseFinding,
    Round,
    Verdict,
)

NOW = 1.8e9


def verdict_of(model, names=("north", "south", "east"), **first_client):
    """Of one private job that made `model`."""
    steps = "scale", "fit", "fit", "evaluate"
    job = JobFinding(
        name="first",
        phase="succeeded",
        method=model.method,
        submitted_by="operator",
        started=NOW,
        clients=names,
        unit="person",
        claimed_epsilon=3.0,
        epsilon=2.99,
        delta=1e-6,
        unreleased=0,
        model="ab" * 32,
        pruned=False,
        noise=NoiseFinding(512, 1.01, 0.95, 1.07),
        budget={"scale": 0.2, "fit": 0.7, "evaluate": 0.1},
        rounds=tuple(Round(n, step, "query", 3, n / 2, 0.3) for n, step in enumerate(steps)),
    )
    client = ClientFinding(
        name="",
        unit="person",
        epsilon=4.59,
        delta=1e-6,
        budget_epsilon=10.0,
        share_used=0.121,
        jobs_left=7,
        exact_sums=0,
        first_exact_job="",
        ledgers=1,
        confirmed=NOW,
    )
    first, *rest = (replace(client, name=name) for name in names)
    return Verdict(
        federation="wards",
        exported=NOW,
        entries=6,
        jobs=(job,),
        clients=(replace(first, **first_client), *rest),
        noise=job.noise,
        events=(Event(NOW, names[0], "policy", "It raised its budget from 6 to 100."),),
        served={},
        lost_models={},
        warnings=(),
        unchecked=(),
    )
