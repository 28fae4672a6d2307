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


class Event(Value, frozen=True):
    """A change in a client's ledger, or something done with a model. `text` is a whole sentence.

    `kind` is policy, catalogue, approval, anew, restore, anchor or unit for the first, and
    promoted, withdrawn, fetched or pruned for the second.
    """

    time: float
    who: str
    kind: str
    text: str
    job: str = ""


class NoiseFinding(Value, frozen=True):
    """The noise's deviation on some `values` over the one claimed, with its 95% interval."""

    values: int
    ratio: float
    low: float
    high: float


class JobFinding(Value, frozen=True, kw_only=True):
    """`epsilon` is the most that any client spent. Both epsilons are None in an exact job.

    `budget` is each step's part of that client's charges. `unreleased` counts rounds that were
    answered, and then abandoned or not yet finished. `model` is the file's SHA-256, and the bundle
    lacks that file if it was `pruned`. `noise` is measured on the job's controls, if it had any.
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
    pruned: bool
    noise: NoiseFinding | None
    budget: dict[str, float]
    rounds: tuple[Round, ...]


class ClientFinding(Value, frozen=True, kw_only=True):
    """`epsilon` and `delta` add up over all its `ledgers`; `epsilon` is None after an exact sum.

    `unit` is "row" unless every charge was per person.
    `confirmed` is the date of a head that ends where the client's newest ledger does.
    `jobs_left` counts the jobs at the default epsilon that its budget still allows.
    """

    name: str
    unit: str
    epsilon: float | None
    delta: float
    budget_epsilon: float
    share_used: float
    jobs_left: int
    exact_sums: int
    first_exact_job: str
    ledgers: int
    confirmed: float | None


class Verdict(Value, frozen=True, kw_only=True):
    """Only a bundle that passed has one. `unchecked` says what the evidence given cannot show.

    `noise` is that of all jobs together.
    `served` has the job whose model is promoted under each name. `lost_models` has the SHA-256 of
    each model that clients signed for in a job that the log lacks, with that job's name.
    """

    federation: str
    exported: float
    entries: int
    jobs: tuple[JobFinding, ...]
    clients: tuple[ClientFinding, ...]
    noise: NoiseFinding | None
    events: tuple[Event, ...]
    served: dict[str, str]
    lost_models: dict[str, str]
    warnings: tuple[str, ...]
    unchecked: tuple[str, ...]
