from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Chunk(_message.Message):
    __slots__ = ("offset", "data", "last")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    offset: int
    data: bytes
    last: bool
    def __init__(self, offset: _Optional[int] = ..., data: _Optional[bytes] = ..., last: _Optional[bool] = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("id", "welcome", "offer", "cohort", "round", "close", "capsules", "receipts")
    ID_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    COHORT_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    CAPSULES_FIELD_NUMBER: _ClassVar[int]
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    welcome: Welcome
    offer: Offer
    cohort: bytes
    round: Round
    close: Close
    capsules: Capsules
    receipts: int
    def __init__(self, id: _Optional[int] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ..., cohort: _Optional[bytes] = ..., round: _Optional[_Union[Round, _Mapping]] = ..., close: _Optional[_Union[Close, _Mapping]] = ..., capsules: _Optional[_Union[Capsules, _Mapping]] = ..., receipts: _Optional[int] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("proof",)
    PROOF_FIELD_NUMBER: _ClassVar[int]
    proof: bytes
    def __init__(self, proof: _Optional[bytes] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("terms", "dry_run")
    TERMS_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    terms: bytes
    dry_run: bool
    def __init__(self, terms: _Optional[bytes] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class Capsules(_message.Message):
    __slots__ = ("signed",)
    SIGNED_FIELD_NUMBER: _ClassVar[int]
    signed: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, signed: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Round(_message.Message):
    __slots__ = ("query", "view", "sensitivity")
    QUERY_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    SENSITIVITY_FIELD_NUMBER: _ClassVar[int]
    query: Chunk
    view: bytes
    sensitivity: int
    def __init__(self, query: _Optional[_Union[Chunk, _Mapping]] = ..., view: _Optional[bytes] = ..., sensitivity: _Optional[int] = ...) -> None: ...

class Close(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: bytes
    def __init__(self, model: _Optional[bytes] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("id", "hello", "done", "refusal", "answer", "farewell", "receipts")
    ID_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    FAREWELL_FIELD_NUMBER: _ClassVar[int]
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    hello: Hello
    done: Done
    refusal: Refusal
    answer: Chunk
    farewell: str
    receipts: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, id: _Optional[int] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., done: _Optional[_Union[Done, _Mapping]] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ..., answer: _Optional[_Union[Chunk, _Mapping]] = ..., farewell: _Optional[str] = ..., receipts: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "signed_key", "nonce", "head", "offer")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    SIGNED_KEY_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    signed_key: bytes
    nonce: bytes
    head: bytes
    offer: bytes
    def __init__(self, protocol: _Optional[int] = ..., signed_key: _Optional[bytes] = ..., nonce: _Optional[bytes] = ..., head: _Optional[bytes] = ..., offer: _Optional[bytes] = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ("last_round", "rho_spent", "capsules")
    LAST_ROUND_FIELD_NUMBER: _ClassVar[int]
    RHO_SPENT_FIELD_NUMBER: _ClassVar[int]
    CAPSULES_FIELD_NUMBER: _ClassVar[int]
    last_round: int
    rho_spent: float
    capsules: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, last_round: _Optional[int] = ..., rho_spent: _Optional[float] = ..., capsules: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("reason", "message")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message: str
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("federation", "version", "protocol", "time", "clients", "schema")
    FEDERATION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    federation: str
    version: str
    protocol: int
    time: float
    clients: _containers.RepeatedCompositeFieldContainer[Member]
    schema: str
    def __init__(self, federation: _Optional[str] = ..., version: _Optional[str] = ..., protocol: _Optional[int] = ..., time: _Optional[float] = ..., clients: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., schema: _Optional[str] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("name", "connected", "budget", "refusal", "offer")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    name: str
    connected: bool
    budget: Budget
    refusal: str
    offer: str
    def __init__(self, name: _Optional[str] = ..., connected: _Optional[bool] = ..., budget: _Optional[_Union[Budget, _Mapping]] = ..., refusal: _Optional[str] = ..., offer: _Optional[str] = ...) -> None: ...

class Budget(_message.Message):
    __slots__ = ("share_used", "default_jobs_left", "epsilon_spent", "epsilon", "unit")
    SHARE_USED_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_JOBS_LEFT_FIELD_NUMBER: _ClassVar[int]
    EPSILON_SPENT_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    share_used: float
    default_jobs_left: int
    epsilon_spent: float
    epsilon: float
    unit: str
    def __init__(self, share_used: _Optional[float] = ..., default_jobs_left: _Optional[int] = ..., epsilon_spent: _Optional[float] = ..., epsilon: _Optional[float] = ..., unit: _Optional[str] = ...) -> None: ...

class Submission(_message.Message):
    __slots__ = ("name", "spec", "model_name")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    MODEL_NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    spec: str
    model_name: str
    def __init__(self, name: _Optional[str] = ..., spec: _Optional[str] = ..., model_name: _Optional[str] = ...) -> None: ...

class JobPlan(_message.Message):
    __slots__ = ("fits", "problem", "clients", "steps", "colluders")
    class Step(_message.Message):
        __slots__ = ("name", "share")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHARE_FIELD_NUMBER: _ClassVar[int]
        name: str
        share: float
        def __init__(self, name: _Optional[str] = ..., share: _Optional[float] = ...) -> None: ...
    FITS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    COLLUDERS_FIELD_NUMBER: _ClassVar[int]
    fits: bool
    problem: str
    clients: _containers.RepeatedCompositeFieldContainer[Member]
    steps: _containers.RepeatedCompositeFieldContainer[JobPlan.Step]
    colluders: int
    def __init__(self, fits: _Optional[bool] = ..., problem: _Optional[str] = ..., clients: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., steps: _Optional[_Iterable[_Union[JobPlan.Step, _Mapping]]] = ..., colluders: _Optional[int] = ...) -> None: ...

class JobName(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ModelName(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Promotion(_message.Message):
    __slots__ = ("job", "model_name")
    JOB_FIELD_NUMBER: _ClassVar[int]
    MODEL_NAME_FIELD_NUMBER: _ClassVar[int]
    job: str
    model_name: str
    def __init__(self, job: _Optional[str] = ..., model_name: _Optional[str] = ...) -> None: ...

class Served(_message.Message):
    __slots__ = ("model_name", "job", "model", "withdrawn")
    MODEL_NAME_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWN_FIELD_NUMBER: _ClassVar[int]
    model_name: str
    job: str
    model: bytes
    withdrawn: bool
    def __init__(self, model_name: _Optional[str] = ..., job: _Optional[str] = ..., model: _Optional[bytes] = ..., withdrawn: _Optional[bool] = ...) -> None: ...

class PruneRequest(_message.Message):
    __slots__ = ("keep",)
    KEEP_FIELD_NUMBER: _ClassVar[int]
    keep: int
    def __init__(self, keep: _Optional[int] = ...) -> None: ...

class PrunedJobs(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ExportRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Job(_message.Message):
    __slots__ = ("name", "phase", "method", "epsilon", "unit", "step", "rounds", "error", "holdout_rmse", "submitted_by", "submitted_at", "started_at", "ended_at", "holdout", "clients", "absent", "served_as", "not_promoted")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    HOLDOUT_RMSE_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_BY_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    HOLDOUT_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    SERVED_AS_FIELD_NUMBER: _ClassVar[int]
    NOT_PROMOTED_FIELD_NUMBER: _ClassVar[int]
    name: str
    phase: str
    method: str
    epsilon: float
    unit: str
    step: str
    rounds: int
    error: str
    holdout_rmse: float
    submitted_by: str
    submitted_at: float
    started_at: float
    ended_at: float
    holdout: Measure
    clients: _containers.RepeatedScalarFieldContainer[str]
    absent: _containers.RepeatedScalarFieldContainer[str]
    served_as: _containers.RepeatedScalarFieldContainer[str]
    not_promoted: str
    def __init__(self, name: _Optional[str] = ..., phase: _Optional[str] = ..., method: _Optional[str] = ..., epsilon: _Optional[float] = ..., unit: _Optional[str] = ..., step: _Optional[str] = ..., rounds: _Optional[int] = ..., error: _Optional[str] = ..., holdout_rmse: _Optional[float] = ..., submitted_by: _Optional[str] = ..., submitted_at: _Optional[float] = ..., started_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., holdout: _Optional[_Union[Measure, _Mapping]] = ..., clients: _Optional[_Iterable[str]] = ..., absent: _Optional[_Iterable[str]] = ..., served_as: _Optional[_Iterable[str]] = ..., not_promoted: _Optional[str] = ...) -> None: ...

class Measure(_message.Message):
    __slots__ = ("name", "value", "margin")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    MARGIN_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: float
    margin: float
    def __init__(self, name: _Optional[str] = ..., value: _Optional[float] = ..., margin: _Optional[float] = ...) -> None: ...
