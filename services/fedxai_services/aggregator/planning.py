"""Dry runs, and how the clients' budgets stand."""

import asyncio

from fedxai_core.learning.job import plan
from fedxai_core.spec import JobSpec
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.privacy.accounting import cost_of, rho_of
from fedxai_services.aggregator.hub import Hub
from fedxai_services.aggregator.session import Disconnected, Refused
from fedxai_services.aggregator.training import colluders_for, terms_for

_ANSWER_SECONDS = 20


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
    return pb.Member(name=name, connected=name in hub.sessions, budget=budget)


def _steps(spec: JobSpec) -> list[pb.JobPlan.Step]:
    if spec.exact:
        return []
    cost = cost_of(spec)
    sums = cost.rho / rho_of(spec.epsilon, spec.delta)
    steps = [pb.JobPlan.Step(name=name, share=share * sums) for name, share in plan(spec).items()]
    return steps + ([pb.JobPlan.Step(name="DP-SGD", share=1 - sums)] if cost.sgd else [])


async def dry_run(hub: Hub, spec: JobSpec) -> pb.JobPlan:
    """Each client decides as it would for the job itself, but reads and reserves nothing."""
    roster = hub.trust.roster
    offer = pb.Offer(terms=terms_for("dry-run", spec, roster, roster.clients), dry_run=True)

    async def ask(name: str) -> pb.Member:
        answer = member(hub, name)
        try:
            if name in hub.sessions:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    await hub.sessions[name].call([pb.Request(offer=offer)])
        except Refused as refused:
            answer.refusal = refused.why
        except (Disconnected, TimeoutError):
            answer.connected = False
        return answer

    clients = await asyncio.gather(*map(ask, roster.clients))
    colluders = colluders_for(spec, roster)
    problems = [f"{client.name} refuses: {client.refusal}" for client in clients if client.refusal]
    absent = [client.name for client in clients if not client.connected]
    if absent and (spec.exact or len(clients) - len(absent) < colluders + 2):
        problems.append(f"no answer from {', '.join(absent)}")
    return pb.JobPlan(
        fits=not problems,
        problem="; ".join(problems),
        clients=clients,
        steps=_steps(spec),
        colluders=colluders,
    )
