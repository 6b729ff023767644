from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PackOp(_message.Message):
    __slots__ = ["doc", "fields", "has_gradient", "name", "parameters", "rule", "tuple_size"]
    class Parameter(_message.Message):
        __slots__ = ["annotation", "default_length", "default_text", "kind", "name", "role"]
        class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = []
        ANNOTATION_FIELD_NUMBER: _ClassVar[int]
        ARRAY: PackOp.Parameter.Role
        DATA: PackOp.Parameter.Role
        DEFAULT_LENGTH_FIELD_NUMBER: _ClassVar[int]
        DEFAULT_TEXT_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        PATH: PackOp.Parameter.Role
        ROLE_FIELD_NUMBER: _ClassVar[int]
        annotation: str
        default_length: int
        default_text: str
        kind: int
        name: str
        role: PackOp.Parameter.Role
        def __init__(self, name: _Optional[str] = ..., kind: _Optional[int] = ..., role: _Optional[_Union[PackOp.Parameter.Role, str]] = ..., annotation: _Optional[str] = ..., default_text: _Optional[str] = ..., default_length: _Optional[int] = ...) -> None: ...
    DOC_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    HAS_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    TUPLE_SIZE_FIELD_NUMBER: _ClassVar[int]
    doc: str
    fields: _containers.RepeatedScalarFieldContainer[str]
    has_gradient: bool
    name: str
    parameters: _containers.RepeatedCompositeFieldContainer[PackOp.Parameter]
    rule: str
    tuple_size: int
    def __init__(self, name: _Optional[str] = ..., doc: _Optional[str] = ..., parameters: _Optional[_Iterable[_Union[PackOp.Parameter, _Mapping]]] = ..., rule: _Optional[str] = ..., tuple_size: _Optional[int] = ..., fields: _Optional[_Iterable[str]] = ..., has_gradient: bool = ...) -> None: ...

class PackOps(_message.Message):
    __slots__ = ["ops", "skipped"]
    OPS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    ops: _containers.RepeatedCompositeFieldContainer[PackOp]
    skipped: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ops: _Optional[_Iterable[_Union[PackOp, _Mapping]]] = ..., skipped: _Optional[_Iterable[str]] = ...) -> None: ...
