"""What the sites offer together, and where they disagree."""

import difflib
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from fedxai_core import limits
from fedxai_core.codec import Value
from fedxai_core.errors import FedxaiError, require
from fedxai_core.formats import aligned, figure, labelled, plural
from fedxai_core.offer import Kind, Offer, OfferedColumn
from fedxai_core.schema import Column, fold
from fedxai_core.tables.drafting.levels import in_order


class SharedColumn(Value, frozen=True):
    """One column over all the `sites` that offer it, with every site's levels.

    `disagreements` are sentences. The first is the `obstacle`, if one keeps a job from using it.
    `fewer_levels` names the sites that do not list every level.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...]
    bounds: tuple[float, float] | None
    unit: str
    sites: tuple[str, ...]
    disagreements: tuple[str, ...]
    obstacle: str | None
    fewer_levels: tuple[str, ...]

    @property
    def offered(self) -> OfferedColumn:
        return OfferedColumn(self.name, self.kind, self.levels, self.bounds, self.unit)


class Site(Value, frozen=True):
    name: str
    slots: int
    unit: str


class Survey(Value, frozen=True):
    """All of it is public, so it costs no budget."""

    sites: tuple[Site, ...]
    columns: tuple[SharedColumn, ...]

    def column(self, name: str) -> SharedColumn:
        """Raises unless a job on all these sites can use it."""
        for column in self.columns:
            if fold(column.name) == fold(name):
                require(not column.obstacle, f"{name!r} cannot be used: {column.obstacle}")
                return column
        near = difflib.get_close_matches(name, [column.name for column in self.columns], 12, 0)
        raise FedxaiError(f"no site offers {name!r}. They offer {', '.join(map(repr, near))}")

    @property
    def usable(self) -> list[Column]:
        """The columns that all sites offer alike, as a schema names them."""
        return [column.offered.column for column in self.columns if not column.obstacle]

    def check_target(self, name: str) -> None:
        """A site has no target in a row whose level it does not list."""
        column = self.column(name)
        require(
            not column.fewer_levels,
            f"the rows of some levels of the target {name!r} would be left out: the catalogue of "
            f"{', '.join(column.fewer_levels)} must list all of {', '.join(column.levels)}",
        )

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        rows = [("COLUMN", "KIND", "SITES", "VALUES")]
        for column in self.columns:
            more = f" ... {len(column.levels)} levels"
            values = textwrap.shorten(", ".join(column.levels), 50, placeholder=more)
            values = f"{values or _span(column.bounds)} {column.unit}".strip()
            sites = f"{len(column.sites)} of {len(self.sites)}"
            rows.append((column.name, column.kind, sites, values))
        sizes = [(site.name, f"{site.slots:,}", site.unit) for site in self.sites]
        lines = [*aligned(rows, "<<><"), ""]
        lines += [*aligned([("SITE", "SLOTS", "PROTECTS A"), *sizes], "<><"), ""]
        differing = [f"{c.name}: {text}" for c in self.columns for text in c.disagreements]
        lines += [line for text in differing for line in labelled("Differs", text, 9)]
        return lines if differing else [*lines, f"The {plural(len(self.sites), 'site')} agree."]


def survey(offers: Mapping[str, Offer]) -> Survey:
    """`offers` maps each client's name to the public part of its catalogue."""
    require(offers, "no client has joined yet, so no column is on offer")
    by_name: dict[str, dict[str, OfferedColumn]] = {}
    for site in sorted(offers):
        for column in offers[site].columns:
            by_name.setdefault(fold(column.name), {})[site] = column
    sites = tuple(Site(name, offers[name].slots, offers[name].unit) for name in sorted(offers))
    return Survey(sites, tuple(_shared(columns, offers) for columns in by_name.values()))


def _span(bounds: tuple[float, float] | None) -> str:
    return f"{figure(bounds[0], 7)} to {figure(bounds[1], 7)}" if bounds else ""


def _versions(columns: Mapping[str, OfferedColumn], text: Callable[[OfferedColumn], str]) -> str:
    """Such as "mg/dL at north, south; umol/L at east", or nothing where those that say agree."""
    groups: dict[str, tuple[str, list[str]]] = {}
    for site, column in columns.items():
        if said := text(column):
            groups.setdefault(fold(said), (said, []))[1].append(site)
    parts = [f"{said} at {', '.join(sites)}" for said, sites in groups.values()]
    return "; ".join(parts) if len(parts) > 1 else ""


def _is_number(level: str) -> bool:
    with suppress(ValueError):
        return float(level) - float(level) == 0
    return False


def _shared(columns: Mapping[str, OfferedColumn], sites: Iterable[str]) -> SharedColumn:
    first, listing = next(iter(columns.values())), {s: c for s, c in columns.items() if c.levels}
    spelt = {fold(level): level for c in reversed(listing.values()) for level in c.levels}
    held = Counter(fold(level) for column in listing.values() for level in column.levels)
    levels = tuple(spelt[key] for key, _ in held.most_common(limits.LEVELS))
    # The owners' own order says which of two levels is the event.
    alike = len({tuple(map(fold, column.levels)) for column in listing.values()}) <= 1
    levels = next((c.levels for c in listing.values()), ()) if alike else in_order(levels)
    fewer = tuple(site for site, column in listing.items() if len(column.levels) < len(held))

    obstacles: list[str] = []
    lesser: list[str] = []
    if lacking := sorted(set(sites) - set(columns)):
        obstacles.append(f"it is not on offer at {', '.join(lacking)}")
    if kinds := _versions(columns, lambda column: f"a {column.kind}"):
        # A site reads numbers as levels, if a job lists them.
        coded = {c.kind for c in columns.values()} == {"number", "category"}
        (lesser if coded and all(map(_is_number, levels)) else obstacles).append(f"it is {kinds}")
    if units := _versions(columns, lambda column: column.unit):
        obstacles.append(f"its unit is {units}: an owner can convert it with `factor`")
    if fewer and len(listing) not in held.values():
        lists = _versions(listing, lambda c: textwrap.shorten(", ".join(sorted(c.levels)), 60))
        obstacles.append(f"no level is listed at every site ({lists}): map them with `spellings`")
    else:
        for site in fewer:
            own = set(map(fold, listing[site].levels))
            unlisted = ", ".join(level for level in levels if fold(level) not in own)
            lesser.append(f"{site} does not list {textwrap.shorten(unlisted or 'all levels', 200)}")
    if spans := _versions(columns, lambda column: _span(column.bounds)):
        lesser.append(f"its bounds are {spans}")

    ends = [end for column in columns.values() for end in column.bounds or ()]
    return SharedColumn(
        name=first.name,
        kind="category" if levels else first.kind,
        levels=levels,
        bounds=(min(ends), max(ends)) if len(ends) == 2 * len(columns) else None,
        unit=next((column.unit for column in columns.values() if column.unit), ""),
        sites=tuple(columns),
        disagreements=(*obstacles, *lesser),
        obstacle=next(iter(obstacles), None),
        fewer_levels=fewer,
    )
