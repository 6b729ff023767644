from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CallCount(_message.Message):
    __slots__ = ["code", "count", "method"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    code: str
    count: int
    method: str
    def __init__(self, method: _Optional[str] = ..., code: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class ContextRequest(_message.Message):
    __slots__ = ["delete", "id"]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    delete: bool
    id: str
    def __init__(self, id: _Optional[str] = ..., delete: bool = ...) -> None: ...

class ContextStatus(_message.Message):
    __slots__ = ["busy_seconds", "clients", "connected", "handles", "id", "idle_seconds", "jobs", "memory_used", "name", "names", "queued_ops", "running"]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    QUEUED_OPS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    busy_seconds: float
    clients: int
    connected: int
    handles: int
    id: str
    idle_seconds: float
    jobs: _containers.RepeatedCompositeFieldContainer[JobStatus]
    memory_used: int
    name: str
    names: int
    queued_ops: int
    running: _containers.RepeatedCompositeFieldContainer[RunningOp]
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., clients: _Optional[int] = ..., connected: _Optional[int] = ..., memory_used: _Optional[int] = ..., handles: _Optional[int] = ..., names: _Optional[int] = ..., queued_ops: _Optional[int] = ..., busy_seconds: _Optional[float] = ..., idle_seconds: _Optional[float] = ..., running: _Optional[_Iterable[_Union[RunningOp, _Mapping]]] = ..., jobs: _Optional[_Iterable[_Union[JobStatus, _Mapping]]] = ...) -> None: ...

class JobStatus(_message.Message):
    __slots__ = ["id", "name", "state", "steps", "steps_done"]
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STEPS_DONE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    state: str
    steps: int
    steps_done: int
    def __init__(self, name: _Optional[str] = ..., id: _Optional[str] = ..., state: _Optional[str] = ..., steps_done: _Optional[int] = ..., steps: _Optional[int] = ...) -> None: ...

class RunningOp(_message.Message):
    __slots__ = ["job", "op", "seconds"]
    JOB_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    job: str
    op: str
    seconds: float
    def __init__(self, op: _Optional[str] = ..., seconds: _Optional[float] = ..., job: _Optional[str] = ...) -> None: ...

class ServerStatus(_message.Message):
    __slots__ = ["backend", "busy_threads", "calls", "checkpoints", "failed_checkpoints", "failed_logins", "memory_limit", "memory_used", "numpy_fallbacks", "state", "threads", "uptime_seconds", "users", "version"]
    class NumpyFallbacksEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    BUSY_THREADS_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    FAILED_CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    FAILED_LOGINS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    NUMPY_FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    UPTIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    backend: str
    busy_threads: int
    calls: _containers.RepeatedCompositeFieldContainer[CallCount]
    checkpoints: int
    failed_checkpoints: int
    failed_logins: int
    memory_limit: int
    memory_used: int
    numpy_fallbacks: _containers.ScalarMap[str, int]
    state: str
    threads: int
    uptime_seconds: float
    users: _containers.RepeatedCompositeFieldContainer[UserStatus]
    version: str
    def __init__(self, version: _Optional[str] = ..., backend: _Optional[str] = ..., uptime_seconds: _Optional[float] = ..., state: _Optional[str] = ..., memory_used: _Optional[int] = ..., memory_limit: _Optional[int] = ..., users: _Optional[_Iterable[_Union[UserStatus, _Mapping]]] = ..., threads: _Optional[int] = ..., busy_threads: _Optional[int] = ..., calls: _Optional[_Iterable[_Union[CallCount, _Mapping]]] = ..., failed_logins: _Optional[int] = ..., checkpoints: _Optional[int] = ..., failed_checkpoints: _Optional[int] = ..., numpy_fallbacks: _Optional[_Mapping[str, int]] = ...) -> None: ...

class UserStatus(_message.Message):
    __slots__ = ["busy_seconds", "checkpoint_bytes", "contexts", "failed_ops", "functions", "handles", "is_admin", "is_current", "memory_limit", "memory_used", "name", "ops", "pid", "queued_bytes", "queued_ops", "spilled_bytes"]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_BYTES_FIELD_NUMBER: _ClassVar[int]
    CONTEXTS_FIELD_NUMBER: _ClassVar[int]
    FAILED_OPS_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    IS_ADMIN_FIELD_NUMBER: _ClassVar[int]
    IS_CURRENT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    QUEUED_BYTES_FIELD_NUMBER: _ClassVar[int]
    QUEUED_OPS_FIELD_NUMBER: _ClassVar[int]
    SPILLED_BYTES_FIELD_NUMBER: _ClassVar[int]
    busy_seconds: float
    checkpoint_bytes: int
    contexts: _containers.RepeatedCompositeFieldContainer[ContextStatus]
    failed_ops: int
    functions: int
    handles: int
    is_admin: bool
    is_current: bool
    memory_limit: int
    memory_used: int
    name: str
    ops: int
    pid: int
    queued_bytes: int
    queued_ops: int
    spilled_bytes: int
    def __init__(self, name: _Optional[str] = ..., is_admin: bool = ..., memory_used: _Optional[int] = ..., memory_limit: _Optional[int] = ..., handles: _Optional[int] = ..., functions: _Optional[int] = ..., queued_ops: _Optional[int] = ..., queued_bytes: _Optional[int] = ..., checkpoint_bytes: _Optional[int] = ..., ops: _Optional[int] = ..., failed_ops: _Optional[int] = ..., busy_seconds: _Optional[float] = ..., contexts: _Optional[_Iterable[_Union[ContextStatus, _Mapping]]] = ..., spilled_bytes: _Optional[int] = ..., pid: _Optional[int] = ..., is_current: bool = ...) -> None: ...
