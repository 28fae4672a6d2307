"""What verification found. Every figure in it has been recomputed."""

from fedxai_core.codec import Value


class Round(Value, frozen=True):
    """`start` is in seconds since the job began."""

    number: int
    step: str
    query: str
    clients: int
    start: float
    seconds: float


class JobFinding(Value, frozen=True, kw_only=True):
    """`epsilon` is the most that any client spent. Both epsilons are None in an exact job.

    `budget` is each step's part of that client's charges. `unreleased` counts rounds that were
    answered, and then abandoned or not yet finished. `model` is the file's SHA-256.
    """

    name: str
    phase: str
    method: str
    submitted_by: str
    started: float
    clients: tuple[str, ...]
    unit: str
    claimed_epsilon: float | None
    epsilon: float | None
    delta: float | None
    unreleased: int
    model: str | None
    budget: dict[str, float]
    rounds: tuple[Round, ...]


class ClientFinding(Value, frozen=True, kw_only=True):
    """`epsilon` and `delta` add up over all its `ledgers`; `epsilon` is None after an exact sum.

    `confirmed` is the date of a head that ends where the client's newest ledger does.
    """

    name: str
    unit: str
    epsilon: float | None
    delta: float
    budget_epsilon: float
    share_used: float
    exact_sums: int
    ledgers: int
    confirmed: float | None


class Verdict(Value, frozen=True, kw_only=True):
    """Only a bundle that passed has one. `unchecked` says what the evidence given cannot show."""

    federation: str
    exported: float
    entries: int
    jobs: tuple[JobFinding, ...]
    clients: tuple[ClientFinding, ...]
    warnings: tuple[str, ...]
    unchecked: tuple[str, ...]
