"""Dry runs, and how the clients' budgets stand."""

from fedxai_core.codec import to_json
from fedxai_core.spec import JobSpec
from fedxai_core.study.job import plan
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.privacy.accounting import cost_of, rho_of
from fedxai_services.aggregator.admission import Quorum, sound_out, terms_for
from fedxai_services.aggregator.hub import Hub


def member(hub: Hub, name: str) -> pb.Member:
    budget = None
    if name in hub.heads:
        standing = hub.heads[name].link.record.standing
        budget = pb.Budget(
            share_used=standing.share_used,
            default_jobs_left=standing.jobs_left,
            epsilon_spent=standing.epsilon,
            epsilon=standing.budget.epsilon,
            unit=standing.unit,
        )
    offer = to_json(hub.offers[name]).decode() if name in hub.offers else ""
    return pb.Member(name=name, connected=name in hub.sessions, budget=budget, offer=offer)


def _steps(spec: JobSpec) -> list[pb.JobPlan.Step]:
    if spec.exact:
        return []
    cost = cost_of(spec)
    sums = cost.rho / rho_of(spec.epsilon, spec.delta)
    steps = [pb.JobPlan.Step(name=name, share=share * sums) for name, share in plan(spec).items()]
    return steps + ([pb.JobPlan.Step(name="DP-SGD", share=1 - sums)] if cost.sgd else [])


async def dry_run(hub: Hub, spec: JobSpec) -> pb.JobPlan:
    """Whether the job would start now, and how it would spend. It costs nothing."""
    roster = hub.trust.roster
    quorum = Quorum.of(spec, roster)
    answers = await sound_out(hub, terms_for("dry-run", spec, roster, quorum.wants), quorum.wants)
    clients = [member(hub, name) for name in quorum.wants]
    for client in clients:
        client.connected = client.name in answers
        client.refusal = refused.why if (refused := answers.get(client.name)) else ""
    problems = [f"{client.name} refuses: {client.refusal}" for client in clients if client.refusal]
    enough = len(answers) - len(problems) >= quorum.least
    if enough and spec.min_clients:
        problems = []
    if not enough and (absent := [name for name in quorum.wants if name not in answers]):
        problems.append(f"no answer from {', '.join(absent)}")
    return pb.JobPlan(
        fits=not problems,
        problem="; ".join(problems),
        clients=clients,
        steps=_steps(spec),
        colluders=quorum.colluders,
    )
