"""`fedxai ledger`: a client's owner looks after its privacy budget."""

import json
from datetime import UTC, datetime

import typer

from fedxai_services.cli.audit import Out, save
from fedxai_services.cli.job import AsJson
from fedxai_services.cli.run import ConfigFile

app = typer.Typer(help="Look after a client's privacy budget.", no_args_is_help=True)


@app.command()
def show(config: ConfigFile, as_json: AsJson = False) -> None:
    """Show what the client has spent, and on which jobs. It may be running."""
    from fedxai_security.ledger.ledger import read_ledger
    from fedxai_services.config import ClientConfig, load

    links = [sealed.link for sealed in read_ledger(load(config, ClientConfig).state)]
    standing = links[-1].record.standing
    budget = standing.budget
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
    if as_json:
        summary = {
            "shareUsed": standing.share_used,
            "defaultJobsLeft": standing.jobs_left,
            "epsilonSpent": "Infinity" if standing.exact_sums else standing.epsilon,
            "epsilon": budget.epsilon,
            "delta": budget.delta,
            "unit": standing.unit,
        }
        print(json.dumps(summary | {"jobs": jobs}, indent=1))
        return
    print(standing)
    for job in jobs:
        cost = "exact" if job["exact"] else f"{job['shareUsed']:.1%}"
        print(f"  {job['time']}  {cost:>6}  {job['job']}")


@app.command()
def export(config: ConfigFile, out: Out) -> None:
    """Write a signed, dated NAME.head, to hand to the auditor yourself. It holds no rows."""
    from fedxai_services.report.evidence import signed_head

    save(signed_head(config), out)


@app.command()
def start_anew(config: ConfigFile) -> None:
    """Replace a lost ledger with an empty one. What the old one spent is no longer counted."""
    from fedxai_services.client.service import open_ledger
    from fedxai_services.config import ClientConfig, load
    from fedxai_services.network.trust import Trust

    settings = load(config, ClientConfig)
    ledger = open_ledger(settings, Trust(settings, "client"), anew=True)
    ledger.close()
    print(f"Started a new ledger: {ledger.standing}")
