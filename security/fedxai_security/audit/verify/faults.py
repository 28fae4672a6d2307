"""The named ways in which a bundle fails verification."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from fedxai_core.errors import FedxaiError
from fedxai_core.formats import safe

Fault = Literal[
    "malformed",
    "edited",
    "reordered",
    "truncated",
    "forged",
    "uncharged",
    "overspent",
    "swapped",
    "noise",
]


class AuditError(FedxaiError):
    def __init__(self, fault: Fault, detail: str) -> None:
        # It may quote the bundle, whose author must not get to steer the auditor's terminal.
        self.fault, self.detail = fault, safe(detail)
        super().__init__(f"{fault}: {self.detail}")


def expect(condition: object, fault: Fault, detail: str) -> None:
    if not condition:
        raise AuditError(fault, detail)


@contextmanager
def blaming(fault: Fault, what: str) -> Iterator[None]:
    """Gives a name and a place to an error that has none."""
    try:
        yield
    except AuditError:
        raise
    except FedxaiError as error:
        raise AuditError(fault, f"{what}: {error}") from None
