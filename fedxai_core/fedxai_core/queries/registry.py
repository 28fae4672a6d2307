"""The closed set of queries that a client answers."""

from functools import reduce
from operator import or_

from fedxai_core import limits
from fedxai_core.codec import unpack
from fedxai_core.errors import require
from fedxai_core.queries import fitting, study
from fedxai_core.queries.base import Query
from fedxai_core.queries.clusters import Clusters
from fedxai_core.queries.columns import Histograms
from fedxai_core.queries.count import Count
from fedxai_core.queries.local_rules import LocalRules
from fedxai_core.queries.splits import CellGradients, CellGrams, CellPersons
from fedxai_core.queries.support import RuleMeans, Support

QUERIES: tuple[type[Query], ...] = (
    Count,
    Histograms,
    Clusters,
    CellGradients,
    CellPersons,
    CellGrams,
    Support,
    RuleMeans,
    LocalRules,
    *fitting.QUERIES,
    *study.QUERIES,
)
_ANY_QUERY = reduce(or_, QUERIES)


def decode_query(data: bytes) -> Query:
    query: Query = unpack(data, _ANY_QUERY, "the query")
    blocks = query.blocks()
    limits.check(sum(block.size for block in blocks), limits.VALUES, "values in one sum")
    require(blocks, "the query asks for nothing")
    for block in blocks:
        require(min(block.shape) > 0, "the query has an empty block")
        for number in (block.left_bound, block.right_bound, block.share):
            require(1e-100 < number < 1e100, "the query's bounds must be positive and finite")
    return query
