"""`fedxai ledger`: a client's owner looks after its privacy budget."""

import json
import math
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli.audit import Out, save
from fedxai_services.cli.job import AsJson
from fedxai_services.cli.run import ConfigFile

if TYPE_CHECKING:
    from fedxai_security.ledger.approvals import Approvals
    from fedxai_security.ledger.ledger import Ledger

app = typer.Typer(help="Look after a client's privacy budget.", no_args_is_help=True)


@app.command()
def show(config: ConfigFile, as_json: AsJson = False) -> None:
    """Show what the client has spent, and on which jobs. It may be running."""
    from fedxai_core.formats import aligned
    from fedxai_security.ledger.ledger import read_ledger
    from fedxai_services.config import ClientConfig, load

    links = [sealed.link for sealed in read_ledger(load(config, ClientConfig).state)]
    standing = links[-1].record.standing
    budget, total = standing.budget, standing.total_epsilon
    accounts = {a.terms: (link.time, a) for link in links if (a := link.record.account)}
    jobs = [
        {
            "job": account.job,
            "time": f"{datetime.fromtimestamp(time, UTC):%F %R} UTC",
            "exact": account.exact,
            "shareUsed": standing.share_of(account.used.renyi(budget.order)),
        }
        for time, account in accounts.values()
    ]
    # A restored ledger skips to its anchor, which tells what the jobs between spent but not which.
    listed = math.fsum(account.used.renyi(budget.order) for _, account in accounts.values())
    unlisted = standing.spent - listed if standing.spent > listed * (1 + 1e-9) else 0.0
    if as_json:
        summary = {
            "shareUsed": standing.share_used,
            "defaultJobsLeft": standing.jobs_left,
            "epsilonSpent": "Infinity" if standing.exact_sums else standing.epsilon,
            "epsilon": budget.epsilon,
            "delta": budget.delta,
            "unit": standing.unit,
            "epsilonBeforeUnitChanged": standing.epsilon_before_change,
            "lostLedgers": standing.lost_ledgers,
            "epsilonWithLostLedgers": "Infinity" if math.isinf(total) else total,
            "shareUsedSinceBackup": standing.share_of(unlisted),
        }
        print(json.dumps(summary | {"jobs": jobs}, indent=1))
        return
    print(standing)
    rows = [(j["time"], "exact" if j["exact"] else f"{j['shareUsed']:.1%}", j["job"]) for j in jobs]
    if unlisted:
        share = f"{standing.share_of(unlisted):.1%}"
        rows.append(("", share, "(jobs that ran after a backup that was later restored)"))
    for line in aligned([list(map(str, row)) for row in rows], "<><"):
        print(f"  {line}")


@app.command()
def export(config: ConfigFile, out: Out) -> None:
    """Write a signed, dated NAME.head, to hand to the auditor yourself. It holds no rows."""
    from fedxai_services.report.evidence import signed_head

    save(signed_head(config), out)


def _opened(config: Path, **consent: bool) -> "closing[Ledger]":
    from fedxai_services.client.service import open_ledger
    from fedxai_services.config import ClientConfig, load
    from fedxai_services.network.trust import Trust

    settings = load(config, ClientConfig)
    return closing(open_ledger(settings, Trust(settings, "client"), **consent))


@app.command()
def start_anew(config: ConfigFile) -> None:
    """Replace a lost ledger with an empty one, whose budget is whole again."""
    with _opened(config, anew=True) as ledger:
        print(f"Started a new ledger: {ledger.standing}")


@app.command()
def accept_lost_anchor(config: ConfigFile) -> None:
    """State that this ledger is the newest copy, though its anchor is lost. Auditors see that."""
    with _opened(config, without_anchor=True) as ledger:
        print(f"Recorded, and anchored again: {ledger.standing}")


@app.command()
def change_unit(config: ConfigFile) -> None:
    """Move the ledger to the person that the catalogue names. Earlier charges still count."""
    with _opened(config) as ledger:
        ledger.change_unit()
        print("Recorded. From its next start the client charges per the catalogue's unit.")


def _approvals(config: Path) -> "Approvals":
    from fedxai_security.ledger.approvals import Approvals
    from fedxai_services.config import ClientConfig, load

    return Approvals(load(config, ClientConfig).state)


@app.command()
def pending(config: ConfigFile) -> None:
    """List the jobs that wait for approval, with all that each asks for."""
    from fedxai_core.codec import to_json
    from fedxai_core.formats import safe

    waiting = _approvals(config).waiting()
    for name, terms in waiting.items():
        spec = terms.spec
        cost = "exact sums" if spec.exact else f"epsilon {spec.epsilon:g}"
        print(f"{name}: job {terms.job}, {cost}, against {terms.colluders} colluders")
        print(f"  {safe(json.dumps(json.loads(to_json(spec)), ensure_ascii=False))}")
    print("Approve one with `fedxai ledger approve NAME`." if waiting else "No job is waiting.")


@app.command()
def approve(
    name: Annotated[str, typer.Argument(help="As `fedxai ledger pending` lists it.")],
    config: ConfigFile,
) -> None:
    """Allow one job with these terms, under the present catalogue. The client may be running."""
    _approvals(config).approve(name)
    print("Approved.")
