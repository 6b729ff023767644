from teletensor_protocol.v1 import admin_pb2 as _admin_pb2
from teletensor_protocol.v1 import calling_pb2 as _calling_pb2
from teletensor_protocol.v1 import data_pb2 as _data_pb2
from teletensor_protocol.v1 import files_pb2 as _files_pb2
from teletensor_protocol.v1 import formats_pb2 as _formats_pb2
from teletensor_protocol.v1 import packs_pb2 as _packs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Batch(_message.Message):
    __slots__ = ["checks", "code", "commands", "excused", "floats", "is_timed", "op_count", "reads", "scalars", "sequence", "takes_dropped"]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    EXCUSED_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    IS_TIMED_FIELD_NUMBER: _ClassVar[int]
    OP_COUNT_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    SCALARS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TAKES_DROPPED_FIELD_NUMBER: _ClassVar[int]
    checks: _containers.RepeatedScalarFieldContainer[int]
    code: _containers.RepeatedScalarFieldContainer[int]
    commands: _containers.RepeatedCompositeFieldContainer[Command]
    excused: _containers.RepeatedScalarFieldContainer[int]
    floats: _containers.RepeatedScalarFieldContainer[float]
    is_timed: bool
    op_count: int
    reads: _containers.RepeatedScalarFieldContainer[int]
    scalars: _containers.RepeatedCompositeFieldContainer[_data_pb2.Literal]
    sequence: int
    takes_dropped: bool
    def __init__(self, sequence: _Optional[int] = ..., op_count: _Optional[int] = ..., code: _Optional[_Iterable[int]] = ..., floats: _Optional[_Iterable[float]] = ..., scalars: _Optional[_Iterable[_Union[_data_pb2.Literal, _Mapping]]] = ..., commands: _Optional[_Iterable[_Union[Command, _Mapping]]] = ..., reads: _Optional[_Iterable[int]] = ..., is_timed: bool = ..., takes_dropped: bool = ..., checks: _Optional[_Iterable[int]] = ..., excused: _Optional[_Iterable[int]] = ...) -> None: ...

class BoundFunction(_message.Message):
    __slots__ = ["callees", "captures", "function", "updated"]
    CALLEES_FIELD_NUMBER: _ClassVar[int]
    CAPTURES_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    UPDATED_FIELD_NUMBER: _ClassVar[int]
    callees: _containers.RepeatedCompositeFieldContainer[_data_pb2.FunctionDef]
    captures: _containers.RepeatedCompositeFieldContainer[Kept]
    function: _data_pb2.FunctionDef
    updated: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, function: _Optional[_Union[_data_pb2.FunctionDef, _Mapping]] = ..., captures: _Optional[_Iterable[_Union[Kept, _Mapping]]] = ..., updated: _Optional[_Iterable[int]] = ..., callees: _Optional[_Iterable[_Union[_data_pb2.FunctionDef, _Mapping]]] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ["attachment", "through_sequence"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    THROUGH_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    through_sequence: int
    def __init__(self, attachment: _Optional[str] = ..., through_sequence: _Optional[int] = ...) -> None: ...

class CheckpointRequest(_message.Message):
    __slots__ = ["after_sequence", "attachment"]
    AFTER_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    after_sequence: int
    attachment: str
    def __init__(self, attachment: _Optional[str] = ..., after_sequence: _Optional[int] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ["compressed", "data", "failure", "in_ring", "tensor", "upload"]
    COMPRESSED_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    IN_RING_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    compressed: Compressed
    data: bytes
    failure: Failure
    in_ring: InRing
    tensor: _data_pb2.Tensor
    upload: UploadHeader
    def __init__(self, data: _Optional[bytes] = ..., upload: _Optional[_Union[UploadHeader, _Mapping]] = ..., tensor: _Optional[_Union[_data_pb2.Tensor, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., in_ring: _Optional[_Union[InRing, _Mapping]] = ..., compressed: _Optional[_Union[Compressed, _Mapping]] = ...) -> None: ...

class ClientMessage(_message.Message):
    __slots__ = ["acknowledged", "batch", "heartbeat", "hello"]
    ACKNOWLEDGED_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    acknowledged: int
    batch: Batch
    heartbeat: bool
    hello: Hello
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ..., acknowledged: _Optional[int] = ..., heartbeat: bool = ...) -> None: ...

class CloseContextRequest(_message.Message):
    __slots__ = ["attachment"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    def __init__(self, attachment: _Optional[str] = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ["bind_function", "bind_job", "define", "delete_name", "describe", "file", "get_function", "get_name", "get_published", "get_stats", "hold", "list_names", "list_published", "load", "lower", "publish", "put", "recover", "register_function", "remove_function", "save", "set_name", "share", "submit_job", "summarize", "sync", "together"]
    BIND_FUNCTION_FIELD_NUMBER: _ClassVar[int]
    BIND_JOB_FIELD_NUMBER: _ClassVar[int]
    DEFINE_FIELD_NUMBER: _ClassVar[int]
    DELETE_NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    GET_FUNCTION_FIELD_NUMBER: _ClassVar[int]
    GET_NAME_FIELD_NUMBER: _ClassVar[int]
    GET_PUBLISHED_FIELD_NUMBER: _ClassVar[int]
    GET_STATS_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    LIST_NAMES_FIELD_NUMBER: _ClassVar[int]
    LIST_PUBLISHED_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    LOWER_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_FIELD_NUMBER: _ClassVar[int]
    PUT_FIELD_NUMBER: _ClassVar[int]
    RECOVER_FIELD_NUMBER: _ClassVar[int]
    REGISTER_FUNCTION_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FUNCTION_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    SET_NAME_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    SUBMIT_JOB_FIELD_NUMBER: _ClassVar[int]
    SUMMARIZE_FIELD_NUMBER: _ClassVar[int]
    SYNC_FIELD_NUMBER: _ClassVar[int]
    TOGETHER_FIELD_NUMBER: _ClassVar[int]
    bind_function: NameRequest
    bind_job: NameRequest
    define: Define
    delete_name: NameRequest
    describe: ResolveRequest
    file: _files_pb2.FileRequest
    get_function: FunctionRequest
    get_name: NameRequest
    get_published: NameRequest
    get_stats: StatsRequest
    hold: Hold
    list_names: ListNamesRequest
    list_published: ListNamesRequest
    load: _formats_pb2.LoadRequest
    lower: LowerRequest
    publish: PublishRequest
    put: Put
    recover: Recover
    register_function: RegisterFunctionRequest
    remove_function: FunctionRequest
    save: _formats_pb2.SaveRequest
    set_name: SetNameRequest
    share: Share
    submit_job: SubmitJobRequest
    summarize: SummarizeRequest
    sync: SyncRequest
    together: Together
    def __init__(self, define: _Optional[_Union[Define, _Mapping]] = ..., put: _Optional[_Union[Put, _Mapping]] = ..., recover: _Optional[_Union[Recover, _Mapping]] = ..., summarize: _Optional[_Union[SummarizeRequest, _Mapping]] = ..., register_function: _Optional[_Union[RegisterFunctionRequest, _Mapping]] = ..., remove_function: _Optional[_Union[FunctionRequest, _Mapping]] = ..., get_function: _Optional[_Union[FunctionRequest, _Mapping]] = ..., sync: _Optional[_Union[SyncRequest, _Mapping]] = ..., get_stats: _Optional[_Union[StatsRequest, _Mapping]] = ..., describe: _Optional[_Union[ResolveRequest, _Mapping]] = ..., set_name: _Optional[_Union[SetNameRequest, _Mapping]] = ..., get_name: _Optional[_Union[NameRequest, _Mapping]] = ..., delete_name: _Optional[_Union[NameRequest, _Mapping]] = ..., list_names: _Optional[_Union[ListNamesRequest, _Mapping]] = ..., share: _Optional[_Union[Share, _Mapping]] = ..., hold: _Optional[_Union[Hold, _Mapping]] = ..., bind_function: _Optional[_Union[NameRequest, _Mapping]] = ..., file: _Optional[_Union[_files_pb2.FileRequest, _Mapping]] = ..., load: _Optional[_Union[_formats_pb2.LoadRequest, _Mapping]] = ..., save: _Optional[_Union[_formats_pb2.SaveRequest, _Mapping]] = ..., publish: _Optional[_Union[PublishRequest, _Mapping]] = ..., get_published: _Optional[_Union[NameRequest, _Mapping]] = ..., list_published: _Optional[_Union[ListNamesRequest, _Mapping]] = ..., together: _Optional[_Union[Together, _Mapping]] = ..., lower: _Optional[_Union[LowerRequest, _Mapping]] = ..., submit_job: _Optional[_Union[SubmitJobRequest, _Mapping]] = ..., bind_job: _Optional[_Union[NameRequest, _Mapping]] = ...) -> None: ...

class Compressed(_message.Message):
    __slots__ = ["frame", "shuffle", "size"]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    frame: bytes
    shuffle: int
    size: int
    def __init__(self, frame: _Optional[bytes] = ..., size: _Optional[int] = ..., shuffle: _Optional[int] = ...) -> None: ...

class Cost(_message.Message):
    __slots__ = ["count", "seconds"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    count: int
    seconds: float
    def __init__(self, count: _Optional[int] = ..., seconds: _Optional[float] = ...) -> None: ...

class CreateContextRequest(_message.Message):
    __slots__ = ["name", "protocol_version"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    protocol_version: int
    def __init__(self, protocol_version: _Optional[int] = ..., name: _Optional[str] = ...) -> None: ...

class CreateContextResponse(_message.Message):
    __slots__ = ["attachment", "backend", "credit", "devices", "keeps_checkpoints", "max_message_bytes", "ops", "protocol_version", "server_id", "spare_bytes", "takes_compressed", "user"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    KEEPS_CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    SERVER_ID_FIELD_NUMBER: _ClassVar[int]
    SPARE_BYTES_FIELD_NUMBER: _ClassVar[int]
    TAKES_COMPRESSED_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    backend: str
    credit: Credit
    devices: _containers.RepeatedScalarFieldContainer[str]
    keeps_checkpoints: bool
    max_message_bytes: int
    ops: _containers.RepeatedScalarFieldContainer[str]
    protocol_version: int
    server_id: str
    spare_bytes: int
    takes_compressed: bool
    user: str
    def __init__(self, protocol_version: _Optional[int] = ..., server_id: _Optional[str] = ..., attachment: _Optional[str] = ..., backend: _Optional[str] = ..., devices: _Optional[_Iterable[str]] = ..., ops: _Optional[_Iterable[str]] = ..., credit: _Optional[_Union[Credit, _Mapping]] = ..., max_message_bytes: _Optional[int] = ..., user: _Optional[str] = ..., keeps_checkpoints: bool = ..., spare_bytes: _Optional[int] = ..., takes_compressed: bool = ...) -> None: ...

class Credit(_message.Message):
    __slots__ = ["bytes", "ops"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    ops: int
    def __init__(self, ops: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class Define(_message.Message):
    __slots__ = ["attrs", "device", "inputs", "number", "op", "outputs", "windows"]
    class Source(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class AttrsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _data_pb2.Literal
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_data_pb2.Literal, _Mapping]] = ...) -> None: ...
    class Window(_message.Message):
        __slots__ = ["order", "rank"]
        ORDER_FIELD_NUMBER: _ClassVar[int]
        RANK_FIELD_NUMBER: _ClassVar[int]
        order: _containers.RepeatedScalarFieldContainer[int]
        rank: int
        def __init__(self, rank: _Optional[int] = ..., order: _Optional[_Iterable[int]] = ...) -> None: ...
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ELEMENT: Define.Source
    FLOAT: Define.Source
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    INT: Define.Source
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SCALAR: Define.Source
    TENSOR: Define.Source
    WINDOW: Define.Source
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    attrs: _containers.MessageMap[str, _data_pb2.Literal]
    device: str
    inputs: _containers.RepeatedScalarFieldContainer[Define.Source]
    number: int
    op: str
    outputs: _containers.RepeatedCompositeFieldContainer[_data_pb2.TensorSpec]
    windows: _containers.RepeatedCompositeFieldContainer[Define.Window]
    def __init__(self, number: _Optional[int] = ..., op: _Optional[str] = ..., attrs: _Optional[_Mapping[str, _data_pb2.Literal]] = ..., inputs: _Optional[_Iterable[_Union[Define.Source, str]]] = ..., outputs: _Optional[_Iterable[_Union[_data_pb2.TensorSpec, _Mapping]]] = ..., device: _Optional[str] = ..., windows: _Optional[_Iterable[_Union[Define.Window, _Mapping]]] = ...) -> None: ...

class DeleteContextRequest(_message.Message):
    __slots__ = ["caller", "name"]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    caller: str
    name: str
    def __init__(self, name: _Optional[str] = ..., caller: _Optional[str] = ...) -> None: ...

class DownloadRequest(_message.Message):
    __slots__ = ["after_sequence", "attachment", "ids", "link_speed", "offset", "ring"]
    AFTER_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    LINK_SPEED_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    RING_FIELD_NUMBER: _ClassVar[int]
    after_sequence: int
    attachment: str
    ids: _containers.RepeatedScalarFieldContainer[int]
    link_speed: LinkSpeed
    offset: int
    ring: str
    def __init__(self, attachment: _Optional[str] = ..., ids: _Optional[_Iterable[int]] = ..., offset: _Optional[int] = ..., after_sequence: _Optional[int] = ..., ring: _Optional[str] = ..., link_speed: _Optional[_Union[LinkSpeed, _Mapping]] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ExecuteRequest(_message.Message):
    __slots__ = ["attachment", "attrs", "device", "inputs", "op"]
    class AttrsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _data_pb2.Literal
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_data_pb2.Literal, _Mapping]] = ...) -> None: ...
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    attrs: _containers.MessageMap[str, _data_pb2.Literal]
    device: str
    inputs: _containers.RepeatedCompositeFieldContainer[Input]
    op: str
    def __init__(self, attachment: _Optional[str] = ..., op: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., attrs: _Optional[_Mapping[str, _data_pb2.Literal]] = ..., device: _Optional[str] = ...) -> None: ...

class ExecuteResponse(_message.Message):
    __slots__ = ["outputs"]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[Output]
    def __init__(self, outputs: _Optional[_Iterable[_Union[Output, _Mapping]]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ["code", "function", "kind", "message", "node", "origin"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    code: int
    function: str
    kind: str
    message: str
    node: str
    origin: int
    def __init__(self, kind: _Optional[str] = ..., code: _Optional[int] = ..., message: _Optional[str] = ..., origin: _Optional[int] = ..., function: _Optional[str] = ..., node: _Optional[str] = ...) -> None: ...

class FunctionRequest(_message.Message):
    __slots__ = ["attachment", "name"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    name: str
    def __init__(self, attachment: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class Glimpse(_message.Message):
    __slots__ = ["edge_items", "edges", "failure", "header"]
    EDGES_FIELD_NUMBER: _ClassVar[int]
    EDGE_ITEMS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    edge_items: int
    edges: _data_pb2.Tensor
    failure: Failure
    header: _data_pb2.Tensor
    def __init__(self, header: _Optional[_Union[_data_pb2.Tensor, _Mapping]] = ..., edges: _Optional[_Union[_data_pb2.Tensor, _Mapping]] = ..., edge_items: _Optional[int] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ["attachment", "server_id"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    SERVER_ID_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    server_id: str
    def __init__(self, attachment: _Optional[str] = ..., server_id: _Optional[str] = ...) -> None: ...

class Hold(_message.Message):
    __slots__ = ["ids"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Iterable[int]] = ...) -> None: ...

class InRing(_message.Message):
    __slots__ = ["ring", "size"]
    RING_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ring: str
    size: int
    def __init__(self, ring: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ["id", "literal"]
    ID_FIELD_NUMBER: _ClassVar[int]
    LITERAL_FIELD_NUMBER: _ClassVar[int]
    id: int
    literal: _data_pb2.Literal
    def __init__(self, id: _Optional[int] = ..., literal: _Optional[_Union[_data_pb2.Literal, _Mapping]] = ...) -> None: ...

class Inventory(_message.Message):
    __slots__ = ["functions", "jobs", "largest", "memory_used", "name_count", "names", "queued_ops", "tensor_count", "user_memory_limit", "user_memory_used", "version"]
    class Array(_message.Message):
        __slots__ = ["device", "id", "is_nest", "is_published", "is_variable", "name", "spec"]
        DEVICE_FIELD_NUMBER: _ClassVar[int]
        ID_FIELD_NUMBER: _ClassVar[int]
        IS_NEST_FIELD_NUMBER: _ClassVar[int]
        IS_PUBLISHED_FIELD_NUMBER: _ClassVar[int]
        IS_VARIABLE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        SPEC_FIELD_NUMBER: _ClassVar[int]
        device: str
        id: int
        is_nest: bool
        is_published: bool
        is_variable: bool
        name: str
        spec: _data_pb2.TensorSpec
        def __init__(self, id: _Optional[int] = ..., name: _Optional[str] = ..., spec: _Optional[_Union[_data_pb2.TensorSpec, _Mapping]] = ..., device: _Optional[str] = ..., is_variable: bool = ..., is_published: bool = ..., is_nest: bool = ...) -> None: ...
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    LARGEST_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    NAME_COUNT_FIELD_NUMBER: _ClassVar[int]
    QUEUED_OPS_FIELD_NUMBER: _ClassVar[int]
    TENSOR_COUNT_FIELD_NUMBER: _ClassVar[int]
    USER_MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    USER_MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    functions: _containers.RepeatedScalarFieldContainer[str]
    jobs: _containers.RepeatedCompositeFieldContainer[_admin_pb2.JobStatus]
    largest: _containers.RepeatedCompositeFieldContainer[Inventory.Array]
    memory_used: int
    name_count: int
    names: _containers.RepeatedCompositeFieldContainer[Inventory.Array]
    queued_ops: int
    tensor_count: int
    user_memory_limit: int
    user_memory_used: int
    version: str
    def __init__(self, version: _Optional[str] = ..., memory_used: _Optional[int] = ..., user_memory_used: _Optional[int] = ..., user_memory_limit: _Optional[int] = ..., queued_ops: _Optional[int] = ..., tensor_count: _Optional[int] = ..., largest: _Optional[_Iterable[_Union[Inventory.Array, _Mapping]]] = ..., name_count: _Optional[int] = ..., names: _Optional[_Iterable[_Union[Inventory.Array, _Mapping]]] = ..., functions: _Optional[_Iterable[str]] = ..., jobs: _Optional[_Iterable[_Union[_admin_pb2.JobStatus, _Mapping]]] = ...) -> None: ...

class InventoryRequest(_message.Message):
    __slots__ = ["after_sequence", "attachment"]
    AFTER_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    after_sequence: int
    attachment: str
    def __init__(self, attachment: _Optional[str] = ..., after_sequence: _Optional[int] = ...) -> None: ...

class JobRequest(_message.Message):
    __slots__ = ["attachment", "delete", "id", "name", "wait_seconds", "with_history"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WITH_HISTORY_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    delete: bool
    id: str
    name: str
    wait_seconds: float
    with_history: bool
    def __init__(self, attachment: _Optional[str] = ..., name: _Optional[str] = ..., id: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., with_history: bool = ..., delete: bool = ...) -> None: ...

class Jobs(_message.Message):
    __slots__ = ["description", "failure", "history", "jobs", "scalars"]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    SCALARS_FIELD_NUMBER: _ClassVar[int]
    description: str
    failure: Failure
    history: _containers.RepeatedCompositeFieldContainer[_data_pb2.Tensor]
    jobs: _containers.RepeatedCompositeFieldContainer[_admin_pb2.JobStatus]
    scalars: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, jobs: _Optional[_Iterable[_Union[_admin_pb2.JobStatus, _Mapping]]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., description: _Optional[str] = ..., history: _Optional[_Iterable[_Union[_data_pb2.Tensor, _Mapping]]] = ..., scalars: _Optional[_Iterable[int]] = ...) -> None: ...

class Kept(_message.Message):
    __slots__ = ["device", "id", "nest", "serial", "tensor", "variable"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    NEST_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    device: str
    id: int
    nest: Nest
    serial: int
    tensor: _data_pb2.Tensor
    variable: VariableInfo
    def __init__(self, id: _Optional[int] = ..., tensor: _Optional[_Union[_data_pb2.Tensor, _Mapping]] = ..., variable: _Optional[_Union[VariableInfo, _Mapping]] = ..., device: _Optional[str] = ..., serial: _Optional[int] = ..., nest: _Optional[_Union[Nest, _Mapping]] = ...) -> None: ...

class LinkSpeed(_message.Message):
    __slots__ = ["bytes", "microseconds"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    microseconds: int
    def __init__(self, bytes: _Optional[int] = ..., microseconds: _Optional[int] = ...) -> None: ...

class ListNamesRequest(_message.Message):
    __slots__ = ["attachment", "only"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    ONLY_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    only: str
    def __init__(self, attachment: _Optional[str] = ..., only: _Optional[str] = ...) -> None: ...

class LowerRequest(_message.Message):
    __slots__ = ["inputs", "name"]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[_data_pb2.TensorSpec]
    name: str
    def __init__(self, name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[_data_pb2.TensorSpec, _Mapping]]] = ...) -> None: ...

class Lowered(_message.Message):
    __slots__ = ["stablehlo"]
    STABLEHLO_FIELD_NUMBER: _ClassVar[int]
    stablehlo: str
    def __init__(self, stablehlo: _Optional[str] = ...) -> None: ...

class NameRequest(_message.Message):
    __slots__ = ["attachment", "name", "output", "spare_ids"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SPARE_IDS_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    name: str
    output: int
    spare_ids: int
    def __init__(self, attachment: _Optional[str] = ..., name: _Optional[str] = ..., output: _Optional[int] = ..., spare_ids: _Optional[int] = ...) -> None: ...

class Names(_message.Message):
    __slots__ = ["count", "names"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    count: int
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ..., count: _Optional[int] = ...) -> None: ...

class Nest(_message.Message):
    __slots__ = ["members", "size", "structure"]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    STRUCTURE_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedCompositeFieldContainer[Kept]
    size: int
    structure: bytes
    def __init__(self, structure: _Optional[bytes] = ..., size: _Optional[int] = ..., members: _Optional[_Iterable[_Union[Kept, _Mapping]]] = ...) -> None: ...

class OpenRingRequest(_message.Message):
    __slots__ = ["attachment"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    def __init__(self, attachment: _Optional[str] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ["device", "id", "spec"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    device: str
    id: int
    spec: _data_pb2.TensorSpec
    def __init__(self, id: _Optional[int] = ..., spec: _Optional[_Union[_data_pb2.TensorSpec, _Mapping]] = ..., device: _Optional[str] = ...) -> None: ...

class PeekRequest(_message.Message):
    __slots__ = ["after_sequence", "attachment", "id", "window"]
    AFTER_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    after_sequence: int
    attachment: str
    id: int
    window: Window
    def __init__(self, attachment: _Optional[str] = ..., id: _Optional[int] = ..., window: _Optional[_Union[Window, _Mapping]] = ..., after_sequence: _Optional[int] = ...) -> None: ...

class PublishRequest(_message.Message):
    __slots__ = ["attachment", "name", "withdraw"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    WITHDRAW_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    name: str
    withdraw: bool
    def __init__(self, attachment: _Optional[str] = ..., name: _Optional[str] = ..., withdraw: bool = ...) -> None: ...

class Put(_message.Message):
    __slots__ = ["device", "id", "tensor"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    device: str
    id: int
    tensor: _data_pb2.Tensor
    def __init__(self, id: _Optional[int] = ..., tensor: _Optional[_Union[_data_pb2.Tensor, _Mapping]] = ..., device: _Optional[str] = ...) -> None: ...

class Recover(_message.Message):
    __slots__ = ["id", "output"]
    ID_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    id: int
    output: int
    def __init__(self, id: _Optional[int] = ..., output: _Optional[int] = ...) -> None: ...

class RegisterFunctionRequest(_message.Message):
    __slots__ = ["attachment", "captures", "ends_with_attachment", "function", "updated"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    CAPTURES_FIELD_NUMBER: _ClassVar[int]
    ENDS_WITH_ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    UPDATED_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    captures: _containers.RepeatedScalarFieldContainer[int]
    ends_with_attachment: bool
    function: _data_pb2.FunctionDef
    updated: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, attachment: _Optional[str] = ..., function: _Optional[_Union[_data_pb2.FunctionDef, _Mapping]] = ..., ends_with_attachment: bool = ..., captures: _Optional[_Iterable[int]] = ..., updated: _Optional[_Iterable[int]] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ["attachment", "ids"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, attachment: _Optional[str] = ..., ids: _Optional[_Iterable[int]] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ["checked", "costs", "dropped", "failed", "malformed", "read_failure", "results", "sequence", "spare_bytes", "tensors", "unseen"]
    class CostsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Cost
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Cost, _Mapping]] = ...) -> None: ...
    class ResultsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: Result
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[Result, _Mapping]] = ...) -> None: ...
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    COSTS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    MALFORMED_FIELD_NUMBER: _ClassVar[int]
    READ_FAILURE_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SPARE_BYTES_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    UNSEEN_FIELD_NUMBER: _ClassVar[int]
    checked: _containers.RepeatedCompositeFieldContainer[Failure]
    costs: _containers.MessageMap[str, Cost]
    dropped: Failure
    failed: _containers.RepeatedScalarFieldContainer[int]
    malformed: Failure
    read_failure: Failure
    results: _containers.MessageMap[int, Result]
    sequence: int
    spare_bytes: int
    tensors: _containers.RepeatedCompositeFieldContainer[_data_pb2.Tensor]
    unseen: Unseen
    def __init__(self, sequence: _Optional[int] = ..., results: _Optional[_Mapping[int, Result]] = ..., failed: _Optional[_Iterable[int]] = ..., malformed: _Optional[_Union[Failure, _Mapping]] = ..., tensors: _Optional[_Iterable[_Union[_data_pb2.Tensor, _Mapping]]] = ..., read_failure: _Optional[_Union[Failure, _Mapping]] = ..., costs: _Optional[_Mapping[str, Cost]] = ..., dropped: _Optional[_Union[Failure, _Mapping]] = ..., checked: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ..., unseen: _Optional[_Union[Unseen, _Mapping]] = ..., spare_bytes: _Optional[int] = ...) -> None: ...

class ResolveRequest(_message.Message):
    __slots__ = ["attachment", "ids"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, attachment: _Optional[str] = ..., ids: _Optional[_Iterable[int]] = ...) -> None: ...

class ResolveResponse(_message.Message):
    __slots__ = ["tensors"]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_data_pb2.Tensor]
    def __init__(self, tensors: _Optional[_Iterable[_Union[_data_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ["bound", "described", "failure", "file", "function", "job", "kept", "loaded", "lowered", "names", "stats", "summary"]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    DESCRIBED_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    LOADED_FIELD_NUMBER: _ClassVar[int]
    LOWERED_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    bound: BoundFunction
    described: ResolveResponse
    failure: Failure
    file: _files_pb2.FileResponse
    function: _data_pb2.FunctionDef
    job: _admin_pb2.JobStatus
    kept: Kept
    loaded: _formats_pb2.LoadResponse
    lowered: Lowered
    names: Names
    stats: Stats
    summary: Summary
    def __init__(self, failure: _Optional[_Union[Failure, _Mapping]] = ..., summary: _Optional[_Union[Summary, _Mapping]] = ..., function: _Optional[_Union[_data_pb2.FunctionDef, _Mapping]] = ..., stats: _Optional[_Union[Stats, _Mapping]] = ..., described: _Optional[_Union[ResolveResponse, _Mapping]] = ..., kept: _Optional[_Union[Kept, _Mapping]] = ..., names: _Optional[_Union[Names, _Mapping]] = ..., bound: _Optional[_Union[BoundFunction, _Mapping]] = ..., file: _Optional[_Union[_files_pb2.FileResponse, _Mapping]] = ..., loaded: _Optional[_Union[_formats_pb2.LoadResponse, _Mapping]] = ..., lowered: _Optional[_Union[Lowered, _Mapping]] = ..., job: _Optional[_Union[_admin_pb2.JobStatus, _Mapping]] = ...) -> None: ...

class RingOffer(_message.Message):
    __slots__ = ["name", "proof", "ticket"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    name: str
    proof: bytes
    ticket: bytes
    def __init__(self, name: _Optional[str] = ..., ticket: _Optional[bytes] = ..., proof: _Optional[bytes] = ...) -> None: ...

class ServerMessage(_message.Message):
    __slots__ = ["credit", "newest_id", "reply"]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    NEWEST_ID_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    credit: Credit
    newest_id: int
    reply: Reply
    def __init__(self, reply: _Optional[_Union[Reply, _Mapping]] = ..., credit: _Optional[_Union[Credit, _Mapping]] = ..., newest_id: _Optional[int] = ...) -> None: ...

class SetNameRequest(_message.Message):
    __slots__ = ["attachment", "id", "is_nest", "members", "name"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IS_NEST_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    id: int
    is_nest: bool
    members: _containers.RepeatedScalarFieldContainer[int]
    name: str
    def __init__(self, attachment: _Optional[str] = ..., name: _Optional[str] = ..., id: _Optional[int] = ..., is_nest: bool = ..., members: _Optional[_Iterable[int]] = ...) -> None: ...

class Share(_message.Message):
    __slots__ = ["id", "name", "output", "serial", "variable"]
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    id: int
    name: str
    output: int
    serial: int
    variable: VariableInfo
    def __init__(self, id: _Optional[int] = ..., output: _Optional[int] = ..., variable: _Optional[_Union[VariableInfo, _Mapping]] = ..., name: _Optional[str] = ..., serial: _Optional[int] = ...) -> None: ...

class Stats(_message.Message):
    __slots__ = ["live_bytes", "live_tensors"]
    LIVE_BYTES_FIELD_NUMBER: _ClassVar[int]
    LIVE_TENSORS_FIELD_NUMBER: _ClassVar[int]
    live_bytes: int
    live_tensors: int
    def __init__(self, live_tensors: _Optional[int] = ..., live_bytes: _Optional[int] = ...) -> None: ...

class StatsRequest(_message.Message):
    __slots__ = ["attachment"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    def __init__(self, attachment: _Optional[str] = ...) -> None: ...

class SubmitJobRequest(_message.Message):
    __slots__ = ["attachment", "description", "device", "name", "step", "steps"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    description: str
    device: str
    name: str
    step: RegisterFunctionRequest
    steps: int
    def __init__(self, attachment: _Optional[str] = ..., name: _Optional[str] = ..., steps: _Optional[int] = ..., step: _Optional[_Union[RegisterFunctionRequest, _Mapping]] = ..., description: _Optional[str] = ..., device: _Optional[str] = ...) -> None: ...

class SummarizeRequest(_message.Message):
    __slots__ = ["attachment", "id"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    id: int
    def __init__(self, attachment: _Optional[str] = ..., id: _Optional[int] = ...) -> None: ...

class Summary(_message.Message):
    __slots__ = ["device", "failure", "spec", "text"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    device: str
    failure: Failure
    spec: _data_pb2.TensorSpec
    text: str
    def __init__(self, spec: _Optional[_Union[_data_pb2.TensorSpec, _Mapping]] = ..., device: _Optional[str] = ..., text: _Optional[str] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class SyncRequest(_message.Message):
    __slots__ = ["attachment"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    def __init__(self, attachment: _Optional[str] = ...) -> None: ...

class Together(_message.Message):
    __slots__ = ["count"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    count: int
    def __init__(self, count: _Optional[int] = ...) -> None: ...

class Unseen(_message.Message):
    __slots__ = ["count", "first"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    count: int
    first: _containers.RepeatedCompositeFieldContainer[Failure]
    def __init__(self, first: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ..., count: _Optional[int] = ...) -> None: ...

class UploadHeader(_message.Message):
    __slots__ = ["after_sequence", "attachment", "device", "id", "offset", "tensor"]
    AFTER_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    after_sequence: int
    attachment: str
    device: str
    id: int
    offset: int
    tensor: _data_pb2.Tensor
    def __init__(self, attachment: _Optional[str] = ..., id: _Optional[int] = ..., tensor: _Optional[_Union[_data_pb2.Tensor, _Mapping]] = ..., offset: _Optional[int] = ..., device: _Optional[str] = ..., after_sequence: _Optional[int] = ...) -> None: ...

class UploadResponse(_message.Message):
    __slots__ = ["id", "received"]
    ID_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    id: int
    received: int
    def __init__(self, id: _Optional[int] = ..., received: _Optional[int] = ...) -> None: ...

class VariableInfo(_message.Message):
    __slots__ = ["key", "trainable"]
    KEY_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    trainable: bool
    def __init__(self, key: _Optional[bytes] = ..., trainable: bool = ...) -> None: ...

class Window(_message.Message):
    __slots__ = ["offset", "order", "shape", "strides"]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    offset: int
    order: _containers.RepeatedScalarFieldContainer[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, offset: _Optional[int] = ..., shape: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., order: _Optional[_Iterable[int]] = ...) -> None: ...
