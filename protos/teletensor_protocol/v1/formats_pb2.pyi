from teletensor_protocol.v1 import data_pb2 as _data_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Categories(_message.Message):
    __slots__ = ["names"]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ["attributes", "chunk", "columns", "dimensions", "dtype", "is_text", "name", "problem", "shape"]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    IS_TEXT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    attributes: str
    chunk: _containers.RepeatedScalarFieldContainer[int]
    columns: _containers.RepeatedScalarFieldContainer[str]
    dimensions: _containers.RepeatedScalarFieldContainer[str]
    dtype: str
    is_text: bool
    name: str
    problem: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[str] = ..., chunk: _Optional[_Iterable[int]] = ..., dimensions: _Optional[_Iterable[str]] = ..., columns: _Optional[_Iterable[str]] = ..., is_text: bool = ..., attributes: _Optional[str] = ..., problem: _Optional[str] = ...) -> None: ...

class LoadRequest(_message.Message):
    __slots__ = ["as_dataset", "as_stored", "attachment", "axis", "columns", "comments", "concat_dim", "decimal", "delimiter", "describe", "device", "drop_variables", "dtype", "encoding", "format", "group", "header", "id", "index", "key", "max_rows", "missing", "path", "paths", "pattern", "skip_empty_rows", "skiprows", "stack", "times_as_stored", "unpack"]
    AS_DATASET_FIELD_NUMBER: _ClassVar[int]
    AS_STORED_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COMMENTS_FIELD_NUMBER: _ClassVar[int]
    CONCAT_DIM_FIELD_NUMBER: _ClassVar[int]
    DECIMAL_FIELD_NUMBER: _ClassVar[int]
    DELIMITER_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DROP_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    MAX_ROWS_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    SKIPROWS_FIELD_NUMBER: _ClassVar[int]
    SKIP_EMPTY_ROWS_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    TIMES_AS_STORED_FIELD_NUMBER: _ClassVar[int]
    UNPACK_FIELD_NUMBER: _ClassVar[int]
    as_dataset: bool
    as_stored: bool
    attachment: str
    axis: int
    columns: Selection
    comments: str
    concat_dim: str
    decimal: str
    delimiter: str
    describe: bool
    device: str
    drop_variables: _containers.RepeatedScalarFieldContainer[str]
    dtype: str
    encoding: str
    format: str
    group: str
    header: bool
    id: int
    index: _containers.RepeatedScalarFieldContainer[str]
    key: Selection
    max_rows: int
    missing: _data_pb2.Literal
    path: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    pattern: str
    skip_empty_rows: bool
    skiprows: int
    stack: bool
    times_as_stored: bool
    unpack: int
    def __init__(self, attachment: _Optional[str] = ..., id: _Optional[int] = ..., unpack: _Optional[int] = ..., path: _Optional[str] = ..., format: _Optional[str] = ..., key: _Optional[_Union[Selection, _Mapping]] = ..., index: _Optional[_Iterable[str]] = ..., device: _Optional[str] = ..., as_stored: bool = ..., describe: bool = ..., paths: _Optional[_Iterable[str]] = ..., pattern: _Optional[str] = ..., axis: _Optional[int] = ..., stack: bool = ..., as_dataset: bool = ..., group: _Optional[str] = ..., drop_variables: _Optional[_Iterable[str]] = ..., concat_dim: _Optional[str] = ..., times_as_stored: bool = ..., columns: _Optional[_Union[Selection, _Mapping]] = ..., dtype: _Optional[str] = ..., missing: _Optional[_Union[_data_pb2.Literal, _Mapping]] = ..., delimiter: _Optional[str] = ..., decimal: _Optional[str] = ..., header: bool = ..., comments: _Optional[str] = ..., encoding: _Optional[str] = ..., skiprows: _Optional[int] = ..., max_rows: _Optional[int] = ..., skip_empty_rows: bool = ...) -> None: ...

class LoadResponse(_message.Message):
    __slots__ = ["arrays", "descriptions", "is_named"]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTIONS_FIELD_NUMBER: _ClassVar[int]
    IS_NAMED_FIELD_NUMBER: _ClassVar[int]
    arrays: _containers.RepeatedCompositeFieldContainer[LoadedArray]
    descriptions: _containers.RepeatedCompositeFieldContainer[Description]
    is_named: bool
    def __init__(self, arrays: _Optional[_Iterable[_Union[LoadedArray, _Mapping]]] = ..., is_named: bool = ..., descriptions: _Optional[_Iterable[_Union[Description, _Mapping]]] = ...) -> None: ...

class LoadedArray(_message.Message):
    __slots__ = ["categories", "header", "id", "name", "sparse"]
    CATEGORIES_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FIELD_NUMBER: _ClassVar[int]
    categories: Categories
    header: _data_pb2.Tensor
    id: int
    name: str
    sparse: Sparse
    def __init__(self, name: _Optional[str] = ..., id: _Optional[int] = ..., header: _Optional[_Union[_data_pb2.Tensor, _Mapping]] = ..., categories: _Optional[_Union[Categories, _Mapping]] = ..., sparse: _Optional[_Union[Sparse, _Mapping]] = ...) -> None: ...

class SaveRequest(_message.Message):
    __slots__ = ["attachment", "columns", "compress", "delimiter", "format", "ids", "index", "is_dataset", "key", "names", "path", "sparse"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_FIELD_NUMBER: _ClassVar[int]
    DELIMITER_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    IS_DATASET_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    compress: bool
    delimiter: str
    format: str
    ids: _containers.RepeatedScalarFieldContainer[int]
    index: _containers.RepeatedScalarFieldContainer[str]
    is_dataset: bool
    key: str
    names: _containers.RepeatedScalarFieldContainer[str]
    path: str
    sparse: Sparse
    def __init__(self, attachment: _Optional[str] = ..., path: _Optional[str] = ..., format: _Optional[str] = ..., ids: _Optional[_Iterable[int]] = ..., names: _Optional[_Iterable[str]] = ..., columns: _Optional[_Iterable[str]] = ..., delimiter: _Optional[str] = ..., compress: bool = ..., is_dataset: bool = ..., index: _Optional[_Iterable[str]] = ..., key: _Optional[str] = ..., sparse: _Optional[_Union[Sparse, _Mapping]] = ...) -> None: ...

class Selection(_message.Message):
    __slots__ = ["is_single", "items"]
    class Item(_message.Message):
        __slots__ = ["name", "position"]
        NAME_FIELD_NUMBER: _ClassVar[int]
        POSITION_FIELD_NUMBER: _ClassVar[int]
        name: str
        position: int
        def __init__(self, name: _Optional[str] = ..., position: _Optional[int] = ...) -> None: ...
    IS_SINGLE_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    is_single: bool
    items: _containers.RepeatedCompositeFieldContainer[Selection.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[Selection.Item, _Mapping]]] = ..., is_single: bool = ...) -> None: ...

class Sparse(_message.Message):
    __slots__ = ["kind", "shape"]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, kind: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
