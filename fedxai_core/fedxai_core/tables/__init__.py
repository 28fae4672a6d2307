"""From an organisation's rows to the numbers that a job uses.

| Job | Modules |
|---|---|
| Read one cell, the same way everywhere | `cells`, `numbers`, `dates`, `arrow` |
| Make a `Table` of a file or a data frame | `files`, `memory` |
| Propose a schema or a catalogue | `drafting`, `names`, `persons` |
| Tell the owner what needs a look | `findings` |
| Load a client's rows, guessing nothing | `catalogue`, `load`, `lines` |

A format's library loads only when a file needs it.
"""

from fedxai_core.tables.drafting.schema import Draft, draft_schema
from fedxai_core.tables.files.read import read_table
from fedxai_core.tables.options import ReadOptions
from fedxai_core.tables.table import Table

__all__ = ["Draft", "ReadOptions", "Table", "draft_schema", "read_table"]
