"""Reading the file that a job released, of whichever kind it is."""

from os import PathLike
from pathlib import Path

import msgspec

from fedxai_core.codec import from_json
from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import Model, decode_model
from fedxai_core.study.evaluation import Evaluation
from fedxai_core.study.summary import Summary

Result = Model | Summary | Evaluation


class _Header(msgspec.Struct):
    format: str


def decode_result(data: bytes, what: str = "the result") -> Result:
    """`what` names it in errors."""
    match from_json(data, _Header, what).format:
        case "fedxai-summary":
            return from_json(data, Summary, what)
        case "fedxai-evaluation":
            return from_json(data, Evaluation, what)
    return decode_model(data, what)


def load_summary(path: str | PathLike[str]) -> Summary:
    """From the JSON file of a `job describe`."""
    result = decode_result(Path(path).read_bytes(), f"the summary {path}")
    if not isinstance(result, Summary):
        raise FedxaiError(f"{path} is no summary: `fedxai job describe --out FILE.json` saves one")
    return result
