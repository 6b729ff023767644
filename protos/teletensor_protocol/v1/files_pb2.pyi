from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FileInfo(_message.Message):
    __slots__ = ["is_dir", "is_file", "mtime", "size"]
    IS_DIR_FIELD_NUMBER: _ClassVar[int]
    IS_FILE_FIELD_NUMBER: _ClassVar[int]
    MTIME_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    is_dir: bool
    is_file: bool
    mtime: float
    size: int
    def __init__(self, size: _Optional[int] = ..., mtime: _Optional[float] = ..., is_dir: bool = ..., is_file: bool = ...) -> None: ...

class FileRequest(_message.Message):
    __slots__ = ["attachment", "close", "copy", "discard", "find", "glob", "list", "make_folder", "open", "read", "remove_file", "remove_folder", "remove_tree", "rename", "stat", "write"]
    class MakeFolder(_message.Message):
        __slots__ = ["exist_ok", "parents", "path"]
        EXIST_OK_FIELD_NUMBER: _ClassVar[int]
        PARENTS_FIELD_NUMBER: _ClassVar[int]
        PATH_FIELD_NUMBER: _ClassVar[int]
        exist_ok: bool
        parents: bool
        path: str
        def __init__(self, path: _Optional[str] = ..., parents: bool = ..., exist_ok: bool = ...) -> None: ...
    class Open(_message.Message):
        __slots__ = ["handle", "mode", "path"]
        class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = []
        APPEND: FileRequest.Open.Mode
        CREATE: FileRequest.Open.Mode
        HANDLE_FIELD_NUMBER: _ClassVar[int]
        MODE_FIELD_NUMBER: _ClassVar[int]
        PATH_FIELD_NUMBER: _ClassVar[int]
        READ: FileRequest.Open.Mode
        REPLACE: FileRequest.Open.Mode
        TRUNCATE: FileRequest.Open.Mode
        handle: int
        mode: FileRequest.Open.Mode
        path: str
        def __init__(self, handle: _Optional[int] = ..., path: _Optional[str] = ..., mode: _Optional[_Union[FileRequest.Open.Mode, str]] = ...) -> None: ...
    class Pair(_message.Message):
        __slots__ = ["source", "target"]
        SOURCE_FIELD_NUMBER: _ClassVar[int]
        TARGET_FIELD_NUMBER: _ClassVar[int]
        source: str
        target: str
        def __init__(self, source: _Optional[str] = ..., target: _Optional[str] = ...) -> None: ...
    class Read(_message.Message):
        __slots__ = ["handle", "offset", "path", "size"]
        HANDLE_FIELD_NUMBER: _ClassVar[int]
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        PATH_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        handle: int
        offset: int
        path: str
        size: int
        def __init__(self, path: _Optional[str] = ..., handle: _Optional[int] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...
    class Write(_message.Message):
        __slots__ = ["data", "handle", "offset", "then"]
        class Then(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = []
        CLOSE: FileRequest.Write.Then
        DATA_FIELD_NUMBER: _ClassVar[int]
        FLUSH: FileRequest.Write.Then
        HANDLE_FIELD_NUMBER: _ClassVar[int]
        NOTHING: FileRequest.Write.Then
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        SYNC: FileRequest.Write.Then
        THEN_FIELD_NUMBER: _ClassVar[int]
        data: bytes
        handle: int
        offset: int
        then: FileRequest.Write.Then
        def __init__(self, handle: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ..., then: _Optional[_Union[FileRequest.Write.Then, str]] = ...) -> None: ...
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    COPY_FIELD_NUMBER: _ClassVar[int]
    DISCARD_FIELD_NUMBER: _ClassVar[int]
    FIND_FIELD_NUMBER: _ClassVar[int]
    GLOB_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    MAKE_FOLDER_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FILE_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FOLDER_FIELD_NUMBER: _ClassVar[int]
    REMOVE_TREE_FIELD_NUMBER: _ClassVar[int]
    RENAME_FIELD_NUMBER: _ClassVar[int]
    STAT_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    close: int
    copy: FileRequest.Pair
    discard: int
    find: str
    glob: str
    list: str
    make_folder: FileRequest.MakeFolder
    open: FileRequest.Open
    read: FileRequest.Read
    remove_file: str
    remove_folder: str
    remove_tree: str
    rename: FileRequest.Pair
    stat: str
    write: FileRequest.Write
    def __init__(self, attachment: _Optional[str] = ..., list: _Optional[str] = ..., glob: _Optional[str] = ..., stat: _Optional[str] = ..., find: _Optional[str] = ..., make_folder: _Optional[_Union[FileRequest.MakeFolder, _Mapping]] = ..., remove_file: _Optional[str] = ..., remove_folder: _Optional[str] = ..., remove_tree: _Optional[str] = ..., copy: _Optional[_Union[FileRequest.Pair, _Mapping]] = ..., rename: _Optional[_Union[FileRequest.Pair, _Mapping]] = ..., read: _Optional[_Union[FileRequest.Read, _Mapping]] = ..., open: _Optional[_Union[FileRequest.Open, _Mapping]] = ..., write: _Optional[_Union[FileRequest.Write, _Mapping]] = ..., close: _Optional[int] = ..., discard: _Optional[int] = ...) -> None: ...

class FileResponse(_message.Message):
    __slots__ = ["data", "info", "names"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    info: FileInfo
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ..., info: _Optional[_Union[FileInfo, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...
