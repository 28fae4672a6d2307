"""Jobs that release figures rather than a model."""

from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.schema import Column, Derivation, Schema, fold

# It buys under a tenth of the rho of a default job, which is what a ledger adds up.
DESCRIBE_EPSILON = 0.85
EVALUATE_EPSILON = 1.0
# A description is of all rows, so its schema has a target that none lacks.
NO_TARGET = Column("(every row)", derived=Derivation("constant"))


class Study(Value, frozen=True, omit_defaults=True):
    """Without `models`, it describes the schema's inputs. With them, it scores the models of these
    jobs on the holdout. `by` names the category among the inputs whose levels are the subgroups."""

    models: tuple[str, ...] = ()
    by: str = ""

    def __post_init__(self) -> None:
        require(len(self.models) <= 2, "an evaluation takes one model or two")
        require(len(set(self.models)) == len(self.models), "the two models are the same")

    @property
    def name(self) -> str:
        return "evaluate" if self.models else "describe"

    def place(self, schema: Schema) -> int | None:
        """Where `by` stands among the inputs."""
        if not self.by:
            return None
        places = {fold(c.name): place for place, c in enumerate(schema.inputs) if c.levels}
        require(fold(self.by) in places, f"subgroups need a category, and {self.by!r} is none")
        return places[fold(self.by)]

    def check(self, schema: Schema, exact: bool, holdout: float) -> None:
        """Raises unless the rest of the job fits it."""
        require(
            self.place(schema) is None or not exact,
            "subgroups need noise: two exact jobs with like subgroups could isolate a person",
        )
        require(holdout or not self.models, "an evaluation needs a holdout")
        require(self.models or not holdout, "a description is of all rows, so it has no holdout")
