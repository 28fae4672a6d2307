"""What a study's results share: each reads as text, as a table and as a page."""

import io
import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import ClassVar

from fedxai_core.choices.formula_text import formula_of
from fedxai_core.codec import Value, to_json
from fedxai_core.errors import require
from fedxai_core.explain.blocks import Section, lines
from fedxai_core.explain.summary import guarantee_text
from fedxai_core.explain.wording import filter_text, level_names
from fedxai_core.filters import Comparison
from fedxai_core.formats import figure, fixed, write_csv
from fedxai_core.learning.steps.leakage import Z
from fedxai_core.model.file import Estimate, Privacy
from fedxai_core.schema import Column, Schema

SUFFIXES = (".json", ".csv", ".html")

Record = dict[str, str | float | None]


def estimate(
    value: float, deviation: float, least: float = -math.inf, most: float = math.inf
) -> Estimate:
    """With the 95% interval of a normal error of this `deviation`, from `least` to `most`."""
    value = min(max(value, least), most)
    ends = (value, value - Z * deviation, value + Z * deviation)
    return Estimate(*(float(min(max(end, least), most)) for end in ends))


def estimate_text(found: Estimate | None, scale: float = 1.0, unit: str = "") -> str:
    """With the longer side of its interval as the margin, and the digits which that leaves. An
    interval that is both wide and lopsided is given by its ends."""
    if found is None:
        return "-"
    value, low, high = (scale * number for number in (found.value, found.low, found.high))
    shorter, margin = sorted((high - value, value - low))
    if not margin:
        return f"{figure(value, 3 if unit else 6)}{unit}"
    step = 10.0 ** math.floor(math.log10(max(margin / 3, abs(value) / 1e6)))
    if not unit and margin > max(1.5 * shorter, abs(value) / 5):
        return f"{fixed(value, step)} ({fixed(low, step)} to {fixed(high, step)})"
    return f"{fixed(value, step)}{unit} +- {fixed(math.ceil(margin / step) * step, step)}"


def cells_of(found: Estimate | None) -> Record:
    """The last three cells of a record."""
    return {name: getattr(found, name, None) for name in ("value", "low", "high")}


def group_names(by: Column | None) -> list[str]:
    """Of all rows, and then of each of the `Subgroups` of this column."""
    if by is None:
        return ["all"]
    *levels, other, missing = level_names(by)
    return ["all", *(f"{by.name}: {level}" for level in (*levels, f"{other} or {missing}"))]


class Document(Value, frozen=True, kw_only=True):
    """`str` gives it as text for a terminal, and a notebook shows it as a page."""

    def sections(self) -> list[Section]:
        raise NotImplementedError

    def records(self) -> list[Record]:
        """One for each figure, as `pandas.DataFrame` takes them."""
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n".join(lines(self.sections()))

    def __repr__(self) -> str:
        return str(self)

    def csv(self) -> str:
        records, text = self.records(), io.StringIO()
        write_csv(text, [*records[:1], *(record.values() for record in records)])
        return text.getvalue()

    def html(self) -> str:
        """A page that loads nothing from elsewhere."""
        return self._rendered("document.html")

    def _repr_html_(self) -> str:
        return self._rendered("fragment.html")

    def _rendered(self, template: str) -> str:
        from fedxai_core.explain.html import environment

        page = environment(__package__).get_template(template)
        return page.render(title=type(self).__name__, sections=self.sections())

    def save(self, path: str | PathLike[str]) -> None:
        """As JSON, as CSV or as a page, by the end of the file's name."""
        suffix = checked_suffix(Path(path))
        text = {".csv": self.csv, ".html": self.html}.get(suffix)
        Path(path).write_bytes(text().encode() if text else to_json(self))


def checked_suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    require(suffix in SUFFIXES, f"the name of {path} must end in {', '.join(SUFFIXES)}")
    return suffix


class Release(Document, frozen=True, kw_only=True):
    """What a job without a model releases. `by` names the category of its subgroups, if any."""

    task: ClassVar[str]

    schema: Schema
    filter: tuple[Comparison, ...] = ()
    by: str = ""
    privacy: Privacy | None = None
    notes: tuple[str, ...] = ()

    def _about(self, notes: Sequence[str]) -> Section:
        """Which rows it covers and what it guarantees, after these notes on its figures."""
        texts = [*notes, *self.notes]
        if self.filter:
            texts.append(f"Rows: those where {filter_text(self.filter)}.")
        texts += [
            f"{c.name} = {formula_of(c)}" for c in self.schema.columns if c.derived and c.sources
        ]
        return Section("Notes", [*texts, f"Privacy: {guarantee_text(self.privacy)}."])
