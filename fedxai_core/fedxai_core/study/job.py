"""Any job: one that trains a model, or one that releases figures."""

from collections.abc import Sequence

from fedxai_core.learning import job as training
from fedxai_core.learning.base import Context, Learner
from fedxai_core.model.file import Model
from fedxai_core.spec import JobSpec
from fedxai_core.study.describe import describe
from fedxai_core.study.evaluate import evaluate
from fedxai_core.study.results import Result


def plan(spec: JobSpec) -> dict[str, float]:
    """Each step's share of a private job's budget. It reads no rows."""
    return {spec.study.name: 1.0} if spec.study else training.plan(spec)


def run_job(spec: JobSpec, context: Context, models: Sequence[Model] = ()) -> Learner[Result]:
    """`models` are those that the job scores. The result's `privacy` is left for the driver."""
    if spec.study is None:
        return training.learn(spec, context)
    return evaluate(spec, context, models) if spec.study.models else describe(spec, context)
