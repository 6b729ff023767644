from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CallRequest(_message.Message):
    __slots__ = ["context", "form", "function", "inputs"]
    class Form(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    AS_INPUTS: CallRequest.Form
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    DATA: CallRequest.Form
    FORM_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    INTEGERS: CallRequest.Form
    VALUES: CallRequest.Form
    context: str
    form: CallRequest.Form
    function: str
    inputs: _containers.RepeatedCompositeFieldContainer[InlineArray]
    def __init__(self, context: _Optional[str] = ..., function: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[InlineArray, _Mapping]]] = ..., form: _Optional[_Union[CallRequest.Form, str]] = ...) -> None: ...

class CallResponse(_message.Message):
    __slots__ = ["results"]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[InlineArray]
    def __init__(self, results: _Optional[_Iterable[_Union[InlineArray, _Mapping]]] = ...) -> None: ...

class InlineArray(_message.Message):
    __slots__ = ["data", "dtype", "integers", "name", "shape", "values"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    dtype: str
    integers: _containers.RepeatedScalarFieldContainer[int]
    name: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., values: _Optional[_Iterable[float]] = ..., integers: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class ListFunctionsRequest(_message.Message):
    __slots__ = ["context"]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    context: str
    def __init__(self, context: _Optional[str] = ...) -> None: ...

class Signature(_message.Message):
    __slots__ = ["has_updates", "inputs", "kind", "name", "problem", "results"]
    class Array(_message.Message):
        __slots__ = ["any_shape", "dtype", "name", "shape"]
        ANY_SHAPE_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        any_shape: bool
        dtype: str
        name: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., any_shape: bool = ...) -> None: ...
    HAS_UPDATES_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    has_updates: bool
    inputs: _containers.RepeatedCompositeFieldContainer[Signature.Array]
    kind: str
    name: str
    problem: str
    results: _containers.RepeatedCompositeFieldContainer[Signature.Array]
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Signature.Array, _Mapping]]] = ..., results: _Optional[_Iterable[_Union[Signature.Array, _Mapping]]] = ..., has_updates: bool = ..., problem: _Optional[str] = ...) -> None: ...

class Signatures(_message.Message):
    __slots__ = ["functions"]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    functions: _containers.RepeatedCompositeFieldContainer[Signature]
    def __init__(self, functions: _Optional[_Iterable[_Union[Signature, _Mapping]]] = ...) -> None: ...
