"""What a job asks for."""

from typing import Literal

from fedxai_core import limits
from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.filters import MOST_COMPARISONS, Comparison
from fedxai_core.limits import ROW_FLOOR
from fedxai_core.model.file import Method
from fedxai_core.model.network import layer_shapes
from fedxai_core.model.rules import Inference
from fedxai_core.schema import Schema
from fedxai_core.studies import Study

DEFAULT_EPSILON = 3.0
DEFAULT_DELTA = 1e-6
DEFAULT_HOLDOUT = 0.1


class RuleOptions(Value, frozen=True):
    """Settings of `tsk` and `merge`. What is left open, the learner chooses."""

    antecedents: Literal["auto", "clustered", "grown"] = "auto"
    max_rules: int = 30
    sets: Literal[3, 5, 7, 9] | None = None
    inference: Inference = "strongest"
    seed: int = 0  # where clustering starts; it never reaches noise or keys

    def __post_init__(self) -> None:
        require(self.max_rules >= 1, "maxRules must be at least 1")
        limits.check(self.max_rules, limits.RULES, "rules")
        require(0 <= self.seed < 2**32, "seed must be between 0 and 2^32 - 1")


class NetworkOptions(Value, frozen=True):
    """Settings of `fedavg`. Left open, the learning rate is as high as the noise allows.

    `proximal` is FedProx's mu, and `server_momentum` is FedAvgM's beta.
    """

    widths: tuple[int, ...] = (64, 64)
    rounds: int = 100
    local_steps: int = 8
    sampling_rate: float = 0.05
    learning_rate: float | None = None
    proximal: float = 0.0
    server_momentum: float = 0.9

    def __post_init__(self) -> None:
        layer_shapes(1, self.widths)
        require(min(self.rounds, self.local_steps) >= 1, "rounds and localSteps must be at least 1")
        # The job's other rounds (scaling, the check, evaluation) need room too.
        limits.check(self.rounds, limits.ROUNDS - 1000, "training rounds")
        limits.check(self.rounds * self.local_steps, limits.SGD_STEPS, "training steps")
        require(1e-6 <= self.sampling_rate <= 1, "samplingRate must be between 1e-6 and 1")
        if self.learning_rate is not None:
            require(0 < self.learning_rate <= 100, "learningRate must be above 0 and at most 100")
        require(0 <= self.proximal <= 100, "proximal must be between 0 and 100")
        require(0 <= self.server_momentum < 1, "serverMomentum must be at least 0 and below 1")


class JobSpec(Value, frozen=True):
    """A job is private at `epsilon` unless it is `exact`.

    `colluders` is how many clients may side with the aggregator; left open, it is a third of the
    roster. `rows_per_person` uses fewer of a person's rows than a site's catalogue allows. A
    private job may name its `clients`, or go ahead with any `min_clients` that accept it.
    `schema_share` is the part of the budget that went into drafting the schema from the rows.
    With a `study` it trains nothing, and releases figures instead.
    """

    schema: Schema
    method: Method = "tsk"
    exact: bool = False
    epsilon: float = DEFAULT_EPSILON
    delta: float = DEFAULT_DELTA
    holdout: float = DEFAULT_HOLDOUT
    colluders: int | None = None
    rows_per_person: int | None = None
    row_floor: int = ROW_FLOOR
    rules: RuleOptions = RuleOptions()
    network: NetworkOptions = NetworkOptions()
    filter: tuple[Comparison, ...] = ()
    clients: tuple[str, ...] = ()
    min_clients: int | None = None
    schema_share: float = 0.0
    study: Study | None = None

    def __post_init__(self) -> None:
        require(0.01 <= self.epsilon <= 1000, "epsilon must be between 0.01 and 1000")
        require(1e-15 <= self.delta <= 1e-3, "delta must be between 1e-15 and 1e-3")
        require(0 <= self.holdout <= 0.5, "holdout must be between 0 and 0.5")
        require(0 <= self.row_floor <= limits.ROWS, "rowFloor must be a number of rows")
        require(0 <= (self.colluders or 0) <= limits.CLIENTS, "colluders must count clients")
        if self.rows_per_person is not None:
            require(1 <= self.rows_per_person <= 10_000, "rowsPerPerson must be 1 to 10,000")
        require(
            self.exact or self.method != "merge",
            "merge runs only as an exact job: one row can change every local rule",
        )
        trends = [column.name for column in self.schema.inputs if column.trend]
        require(
            not trends or (self.method == "additive" and self.schema.kind != "classes"),
            f"a rising or falling input ({', '.join(trends)}) needs the method additive, and an "
            "outcome other than classes",
        )
        require(
            self.method != "merge" or self.schema.kind == "number",
            f"merge predicts only numbers: use tsk or additive for the outcome {self.schema.kind}",
        )
        limits.check(len(self.filter), MOST_COMPARISONS, "comparisons in a filter")
        require(
            not (self.exact and self.filter),
            "a filter needs noise: two exact jobs with like filters could isolate a person",
        )
        limits.check(len(self.clients), limits.CLIENTS, "clients")
        require(0 <= (self.min_clients or 0) <= limits.CLIENTS, "minClients must count clients")
        require(
            not (self.exact and (self.clients or self.min_clients)),
            "an exact job needs the whole roster, so it cannot take clients or minClients",
        )
        require(0 <= self.schema_share <= 0.5, "schemaShare must be between 0 and 0.5")
        if self.study:
            require(self.method == "tsk", "a job that trains nothing takes no method")
            self.study.check(self.schema, self.exact, self.holdout)

    @property
    def task(self) -> str:
        """What lists of jobs show: the method, or "describe" or "evaluate"."""
        return self.study.name if self.study else self.method
