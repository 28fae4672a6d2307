"""`fedxai roster`: the coordinator adds and removes members, and each member accepts the result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli.join import Folder, Role, starting

if TYPE_CHECKING:
    from fedxai_security.identity.roster import Roster
    from fedxai_services.membership.party import Party

app = typer.Typer(help="Change, accept and compare the list of members.", no_args_is_help=True)


def _print_roster(roster: "Roster", before: "Roster | None" = None) -> None:
    from fedxai_core.formats import aligned, plural
    from fedxai_security.identity.fingerprint import fingerprint

    now = roster.members
    old = before.members if before and before.members else now
    rows = []
    for member in dict.fromkeys([*now, *old]):
        change = "" if old.get(member) == now.get(member) else "ANOTHER CA"
        change = "new" if member not in old else "removed" if member not in now else change
        rows.append((*member, change))
    print(f"The roster of {roster.federation}, with {plural(len(roster.clients), 'client')}:")
    print(*(f"  {line}" for line in aligned(sorted(rows), "<<<")), sep="\n")
    print(f"\nFingerprint  {fingerprint(roster)}")


def _print_start(party: "Party", before: "Roster") -> None:
    if party.who.helm or not before.clients:
        print("\nNext:", *starting(party), sep="\n")


def _change(party: "Party", roster: "Roster") -> None:
    before = party.roster
    party.adopt(roster)
    _print_roster(roster, before)
    print(f"\nSend {party.outgoing} to every member.")
    if len(roster.clients) < 3:
        print("A job needs at least 3 clients.")
    elif before.clients and set(roster.clients) - set(before.clients):
        print("A client takes part in no job with a new member until it has accepted the roster.")
    _print_start(party, before)


@app.command()
def add(
    requests: Annotated[list[Path], typer.Argument(help="The files that `fedxai join` wrote.")],
    role: Role = "client",
    folder: Folder = Path(),
) -> None:
    """Put members on the roster, as the coordinator."""
    from fedxai_services.membership.party import Party

    party = Party.open(folder)
    _change(party, party.with_members(requests, role))


@app.command()
def remove(
    names: Annotated[list[str], typer.Argument(help="The members' names.")],
    role: Role = "client",
    folder: Folder = Path(),
) -> None:
    """Take members off the roster, as the coordinator. Their connections end."""
    from fedxai_services.membership.party import Party

    party = Party.open(folder)
    _change(party, party.without_members(names, role))


@app.command()
def accept(
    file: Annotated[Path, typer.Argument(help="The roster that the coordinator sent.")],
    compared: Annotated[
        str | None,
        typer.Option("--fingerprint", help="The one that the other members see. [default: ask me]"),
    ] = None,
    folder: Folder = Path(),
) -> None:
    """Put a roster in force, once you have compared its fingerprint with the other members."""
    from fedxai_core.errors import require
    from fedxai_security.identity.fingerprint import fingerprint
    from fedxai_services.membership.party import Party

    party = Party.open(folder)
    roster, before = party.offered(file), party.roster
    _print_roster(roster, before)
    if compared is None:
        print("\nCompare all of it with each client listed, and not through the coordinator.")
        agreed = typer.confirm("Do you know them all, and do they all see this fingerprint?")
        require(agreed, "the roster is not accepted, and nothing has changed")
    else:
        require(
            "".join(filter(str.isalnum, compared.lower())) == fingerprint(roster).replace("-", ""),
            "that is another fingerprint, so nothing has changed. Unless it is mistyped, the "
            "members have been sent different rosters",
        )
    party.adopt(roster)
    print("Accepted.")
    _print_start(party, before)


@app.command()
def show(
    file: Annotated[
        Path | None, typer.Argument(help="A roster that you were sent. [default: the one in force]")
    ] = None,
    folder: Folder = Path(),
) -> None:
    """List the members, with the fingerprint to compare."""
    from fedxai_core.errors import require
    from fedxai_services.membership.party import Party

    party = Party.open(folder)
    roster = party.offered(file) if file else party.roster
    require(roster.members, "no roster is in force yet: see `fedxai roster accept`")
    _print_roster(roster, party.roster)
