"""Frozen, validated values and their bytes. Decoding is strict and never runs code."""

import binascii
import hashlib
import math
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedxai_core.errors import FedxaiError, require

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

# The annotation for an array inside a `Value`. It decodes to finite, read-only float64.
if TYPE_CHECKING:
    Array = Floats
else:
    Array = np.ndarray

T = TypeVar("T")

_LONGEST_LIST = 2**16


class Value(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """The base of all that is sent, signed or stored. `__post_init__` holds its checks."""


def digest(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"cannot encode {type(value).__name__}")
    return value.tolist()


def _packed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"shape": value.shape, "data": np.ascontiguousarray(value, "<f8").ravel().data}
    return _plain(value)


def _legible(value: Any) -> Any:
    """Nobody reads a long array, and as a list it takes ten times the memory."""
    if isinstance(value, np.ndarray) and value.size > _LONGEST_LIST:
        singles = np.ascontiguousarray(value, "<f4")
        if np.array_equal(singles, value):
            return {"shape": value.shape, "float32": singles.ravel().data}
    return _plain(value)


def _array(_: type, value: Any) -> Floats:
    try:
        if isinstance(value, dict) and "float32" in value:
            data = binascii.a2b_base64(value.pop("float32"), strict_mode=True)
            array = np.frombuffer(data, "<f4").astype(np.float64).reshape(value["shape"])
        elif isinstance(value, dict):
            array = np.frombuffer(value["data"], "<f8").reshape(value["shape"])
        else:
            array = np.array(value, np.float64)
    except (KeyError, OverflowError) as error:
        raise ValueError("not an array of numbers") from error
    require(math.isfinite(array.min(initial=0)), "an array holds NaN or infinity")
    require(math.isfinite(array.max(initial=0)), "an array holds NaN or infinity")
    array.flags.writeable = False
    return array


def pack(value: object) -> bytes:
    """MessagePack, for the wire and for signatures."""
    return msgspec.msgpack.encode(value, enc_hook=_packed)


def to_json(value: object) -> bytes:
    """JSON, for files that people open."""
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=_legible), indent=1) + b"\n"


def _decoded(decode: Any, data: bytes, kind: type[T], what: str) -> T:
    try:
        value: T = decode(data, type=kind, dec_hook=_array)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise FedxaiError(f"{what} is not valid: {error}") from None
    return value


def unpack(data: bytes, kind: type[T], what: str) -> T:
    return _decoded(msgspec.msgpack.decode, data, kind, what)


def from_json(data: bytes, kind: type[T], what: str) -> T:
    return _decoded(msgspec.json.decode, data, kind, what)
