"""`fedxai init`, `join` and `renew`: a party's folder, with its CA, keys and settings."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fedxai_services.cli.options import reads_tables
from fedxai_services.cli.spec import EachRow

if TYPE_CHECKING:
    from fedxai_core.tables import ReadOptions
    from fedxai_services.membership.party import Party

Federation = Annotated[str, typer.Argument(help="The federation's name.")]
Folder = Annotated[Path, typer.Option("--dir", help="This party's folder.")]
Role = Annotated[
    Literal["client", "operator", "auditor"],
    typer.Option(help="A client holds data, an operator runs jobs, and an auditor only reads."),
]
Aggregator = Annotated[
    str, typer.Option(metavar="HOST:PORT", help="Where the members reach the aggregator.")
]
Helm = Annotated[bool, typer.Option("--helm", help="Write the Helm chart's values.")]
Monitor = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Serve metrics and health checks there.")
]


def command(*words: object, folder: Path = Path()) -> str:
    """An indented line to copy."""
    return "  " + shlex.join(map(str, (*words, *(("--dir", folder) if folder != Path() else ()))))


def starting(party: "Party") -> list[str]:
    """The commands that start this party, or that pass a changed roster to its release."""
    folder, role = party.folder, party.who.role
    if party.who.helm:
        files = ["-f", folder / "values.yaml", "-f", folder / "roster.yaml"]
        for name in ("ca.crt", "ca.key"):
            files += ["--set-file", f"{name}={folder / 'ca' / name}"]
        if password := party.who.password_file:
            files += ["--set-file", f"databasePassword={password}"]
        return [command("helm", "upgrade", "--install", "fedxai", "charts/fedxai", *files)]
    words = [role] if role in ("aggregator", "client") else ["job", "list"]
    return [command("fedxai", *words, "--config", folder / f"{role}.yaml")]


def _explain_ca(party: "Party") -> None:
    key = party.folder / "ca/ca.key"
    print(f"Keep {key} secret: whoever holds it can act as {party.who.name}.")


def init(
    federation: Federation,
    aggregator: Aggregator,
    folder: Folder = Path(),
    helm: Helm = False,
    monitor: Monitor = None,
) -> None:
    """Found a federation, as its coordinator."""
    from fedxai_services.membership import setup

    party = setup.coordinator(folder, federation, aggregator, helm, monitor)
    print(f"Set up the coordinator of {federation} in {folder.absolute()}.")
    _explain_ca(party)
    print("\nAsk each organisation to run this, and to send you the request that it writes:")
    person = "--data", "FILE", "--person-column", "COLUMN"
    print(command("fedxai", "join", federation, "NAME", "--aggregator", aggregator, *person))
    print("\nThen put them on the roster:")
    print(command("fedxai", "roster", "add", "NAME.request.json", "...", folder=folder))


@reads_tables
def join(
    federation: Federation,
    name: Annotated[str, typer.Argument(help="Your name on the roster.")],
    aggregator: Aggregator,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="A client's rows.")] = None,
    database: Annotated[
        str | None, typer.Option(metavar="URL", help="In place of a file, as SQLAlchemy names it.")
    ] = None,
    query: Annotated[
        str | None, typer.Option(metavar="SQL", help="What to read from the database.")
    ] = None,
    password_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds the database's password.")
    ] = None,
    from_one_person: Annotated[
        bool,
        typer.Option(
            "--each-row-is-from-one-person",
            help="State that the query has no average, rank or LIMIT across persons.",
        ),
    ] = False,
    person_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that says whose a row is.")
    ] = None,
    each_row_is_a_person: EachRow = False,
    catalogue: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this catalogue, and draft none.")
    ] = None,
    budget: Annotated[
        float, typer.Option(metavar="EPSILON", help="The privacy budget of all jobs together.")
    ] = 10.0,
    require_approval: Annotated[
        bool, typer.Option("--require-approval", help="Approve each job yourself.")
    ] = False,
    allow_exact: Annotated[
        bool, typer.Option("--allow-exact", help="Also answer jobs without noise or a guarantee.")
    ] = False,
    folder: Folder = Path(),
    anchor: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A copy of the ledger's newest entry, best on another disk. "
            "[default: under ~/.local/state/fedxai]",
        ),
    ] = None,
    helm: Helm = False,
    claim: Annotated[
        str, typer.Option(metavar="NAME", help="With --helm, the volume claim that holds FILE.")
    ] = "fedxai-rows",
    monitor: Monitor = None,
    role: Role = "client",
    *,
    read: "ReadOptions",
) -> None:
    """Ask to join a federation. Nothing is sent: you pass the request on yourself."""
    from fedxai_core.errors import require
    from fedxai_core.formats import labelled
    from fedxai_security.identity.roster import Identity
    from fedxai_security.policy import Policy
    from fedxai_services.membership import setup

    identity = Identity(federation, role, name)
    stated = sum(map(bool, (person_column, each_row_is_a_person, catalogue)))
    if role != "client":
        require(
            not (data or database or stated or helm), f"an {role} has no data, and no Helm release"
        )
        party = setup.caller(folder, identity, aggregator)
        print(f"Set up the {role} {name} in {folder.absolute()}.")
    else:
        source = setup.source(data, database, query, password_file, from_one_person)
        require(
            stated == 1,
            "say what a person is, with one of --person-column COLUMN, --each-row-is-a-person "
            "and --catalogue FILE",
        )
        offered, notes = setup.catalogue_for(source, catalogue, person_column, read)
        policy = Policy(budget, allow_exact=allow_exact, require_approval=require_approval)
        party = setup.client(
            folder,
            identity,
            aggregator,
            source,
            offered,
            policy,
            anchor,
            claim if helm else None,
            monitor,
        )
        print(f"Set up the client {name} in {folder.absolute()}.\n")
        unit = offered.offer.unit
        lines = labelled("On offer", ", ".join(column.name for column in offered.columns))
        jobs = "all private jobs. Exact jobs have no limit" if allow_exact else "all jobs"
        lines += labelled("Budget", f"epsilon {budget:g} per {unit}, over {jobs}")
        lines += [line for note in notes for line in labelled("Note", note)]
        where = folder / ("values.yaml" if helm else "catalogue.yaml")
        print(*lines, sep="\n")
        print(f"\nRead {where}, and delete what you do not offer.")
        print("Its names and levels become public in the federation once your client runs.")
        if helm and data:
            print(f"\nPut {data.name} at the top of the volume of the claim {claim}.")
    _explain_ca(party)
    print(f"\nSend {party.outgoing} to the coordinator. When the roster comes back:")
    print(command("fedxai", "roster", "accept", f"{federation}.roster.json", folder=folder))


def renew(
    folder: Folder = Path(),
    days: Annotated[float, typer.Option(help="How long the certificates are valid.")] = 90,
    ca: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where ca.key is, if you have moved it.")
    ] = None,
    new_ca: Annotated[
        bool, typer.Option("--new-ca", help="Replace the CA too, if its key is lost or stolen.")
    ] = False,
) -> None:
    """Replace this party's keys and certificates. No restart is needed, and nothing is sent."""
    from fedxai_core.errors import require
    from fedxai_services.membership.party import Party

    require(not (ca and new_ca), "give --ca or --new-ca, not both")
    party = Party.open(folder)
    for name in party.renew(days, ca, new_ca):
        print(f"Renewed {folder / name} for {days:g} days.")
    if party.who.helm and not new_ca:
        print("The Helm release renews its own certificates.")
    if new_ca:
        _explain_ca(party)
        if party.who.helm:
            print("After the `helm upgrade` that passes on the new roster, run:")
            job = "--from=cronjob/fedxai-certificates"
            print(command("kubectl", "create", "job", "renew", job))
        whom = "every member" if party.coordinates else "the coordinator"
        print(f"\nSend {party.outgoing} to {whom}.")
        print("Nobody trusts the new CA before accepting a roster that has it.")
