"""The queries that fit, check and measure a model of any outcome."""

from fedxai_core.queries.base import Query
from fedxai_core.queries.derivatives import Derivatives, Gradients
from fedxai_core.queries.pairs import PairResiduals
from fedxai_core.queries.residuals import Errors, ErrorSizes
from fedxai_core.queries.targets import Contest, Distances
from fedxai_core.queries.train import Train

QUERIES: tuple[type[Query], ...] = (
    Distances,
    Derivatives,
    Gradients,
    PairResiduals,
    Contest,
    Train,
    ErrorSizes,
    Errors,
)
