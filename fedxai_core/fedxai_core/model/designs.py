"""The columns that a rule base's consequents are fitted on."""

from fedxai_core.codec import Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Frame
from fedxai_core.model.premises import Premises


class LocalLinear(Value, frozen=True, tag_field="kind", tag="linear"):
    """A linear function of the frame's design for each rule. Without `premises`, one for all."""

    frame: Frame
    premises: Premises | None = None

    def __post_init__(self) -> None:
        if self.premises is not None:
            fits = self.premises.features.levels == self.frame.features.levels
            require(fits, "the rules are of other inputs than the frame")

    @property
    def groups(self) -> int:
        return len(self.premises.antecedents) if self.premises else 1

    @property
    def size(self) -> int:
        return self.frame.size

    def expand(self, x: Floats) -> tuple[Floats, Ints | None]:
        """Each row's columns, and the rule that wins it."""
        columns = self.frame.design(x)
        if self.premises is None:
            return columns, None
        return columns, self.premises.winners(x, self.premises.firing(x))
