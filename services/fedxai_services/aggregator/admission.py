"""Which clients a job starts with. They are asked first, for free, so that nobody pays for a job
that another then refuses."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError, require
from fedxai_core.spec import JobSpec
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.identity.roster import Roster
from fedxai_security.privacy.accounting import cost_of
from fedxai_security.secure_sum.views import Terms, default_colluders
from fedxai_services.aggregator.attendance import Attendance
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.hub import Hub
from fedxai_services.aggregator.session import Disconnected, Refused

_ANSWER_SECONDS = 20
_APPROVAL_PAUSE = 1.0


@dataclass(frozen=True)
class Quorum:
    """The clients that a job `wants`, the `least` that it needs, and its number of colluders."""

    wants: tuple[str, ...]
    least: int
    colluders: int

    @classmethod
    def of(cls, spec: JobSpec, roster: Roster) -> "Quorum":
        """A job on fewer clients keeps the c of the whole roster."""
        wants = tuple(sorted(set(spec.clients))) or roster.clients
        strangers = ", ".join(sorted(set(wants) - set(roster.clients)))
        require(not strangers, f"the job names {strangers[:500]!r}, which the roster does not hold")
        size = len(roster.clients)
        colluders = default_colluders(size) if spec.colluders is None else spec.colluders
        has = f"the {'job names' if spec.clients else 'roster has'} {len(wants)}"
        require(
            len(wants) >= colluders + 2,
            f"masks that hold against {colluders} colluding clients need at least "
            f"{colluders + 2} clients, and {has}",
        )
        least = max(colluders + 2, spec.min_clients or len(spec.clients and wants))
        require(least <= len(wants), f"the job needs {least} clients, and {has}")
        return cls(wants, len(wants) if spec.exact else least, colluders)


def terms_for(name: str, spec: JobSpec, roster: Roster, clients: Sequence[str]) -> bytes:
    terms = Terms(
        federation=roster.federation,
        job=name,
        nonce=os.urandom(16),
        spec=spec,
        clients=tuple(clients),
        colluders=Quorum.of(spec, roster).colluders,
        cost=None if spec.exact else cost_of(spec),
    )
    return pack(terms)


async def sound_out(hub: Hub, terms: bytes, names: Sequence[str]) -> dict[str, Refused | None]:
    """Each client's refusal, or None if it would take the job. Those that do not answer are left
    out. A client decides as it would for the job itself, but reads and reserves nothing."""
    answers: dict[str, Refused | None] = {}

    async def ask(name: str) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                request = pb.Request(offer=pb.Offer(terms=terms, dry_run=True))
                await hub.sessions[name].call([request])
            answers[name] = None
        except Refused as refused:
            answers[name] = refused
        except (Disconnected, TimeoutError, KeyError):
            pass

    await asyncio.gather(*map(ask, names))
    return dict(sorted(answers.items()))


async def admit(
    name: str,
    spec: JobSpec,
    hub: Hub,
    config: AggregatorConfig,
    show: Callable[[str], None],
    count_refusal: Callable[[str, str], None],
) -> tuple[bytes, dict[str, str]]:
    """The job's terms, and why each client that they leave out refused.

    Only a job with `min_clients` goes ahead without a client that refuses. Owners' approvals are
    awaited for as long as absent clients are.
    """
    roster, until = hub.trust.roster, time.monotonic() + config.patience_seconds
    quorum = Quorum.of(spec, roster)
    attendance = Attendance(hub, config, quorum.wants, None if spec.exact else quorum.least, show)
    while True:
        present = list(await attendance.gather())
        answers = await sound_out(hub, terms_for(name, spec, roster, present), present)
        refusals = {client: refusal for client, refusal in answers.items() if refusal}
        waiting = [refusal for refusal in refusals.values() if refusal.reason == "approval"]
        spare = len(present) - quorum.least if spec.min_clients else 0
        if not waiting or len(refusals) - len(waiting) > spare or time.monotonic() > until:
            break
        show("; ".join(f"waiting for {refusal.client}: {refusal.why}" for refusal in waiting))
        await asyncio.sleep(_APPROVAL_PAUSE)
    for client, refusal in refusals.items():
        count_refusal(client, refusal.reason)
    if len(refusals) > spare:
        raise FedxaiError("; ".join(map(str, refusals.values())))
    willing = [client for client in present if client not in refusals]
    return terms_for(name, spec, roster, willing), {c: r.why for c, r in refusals.items()}
