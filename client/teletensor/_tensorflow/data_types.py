"""TensorFlow's types, each under NumPy's name for it if it has one."""

from typing import Annotated, Any, TypeAlias

from teletensor_protocol import dtypes
from teletensor_protocol.errors import UnsupportedError

TypeName: TypeAlias = Annotated[str, "type"]

RESOURCE, STRING, VARIANT = "resource", "string", "variant"

INTEGER = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOAT = ("float16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
REAL = (*INTEGER, *FLOAT)
INEXACT = (*FLOAT, *COMPLEX)
NUMBER = (*REAL, *COMPLEX)
ARRAY = ("bool", *NUMBER)
ANY = (*ARRAY, RESOURCE, STRING, VARIANT)

_OWN_SPELLINGS = {"float16": "DT_HALF", "float32": "DT_FLOAT", "float64": "DT_DOUBLE"}
_BY_ENUM_NAME = {_OWN_SPELLINGS.get(name, f"DT_{name.upper()}"): name for name in ANY}


def type_name(given: Any) -> TypeName:
    """For a name such as "DT_FLOAT", or anything that NumPy takes as a dtype."""
    if isinstance(given, str) and given in ANY:
        return given
    if not (isinstance(given, str) and given.startswith("DT_")):
        return dtypes.NAMES[dtypes.canonical(given)]
    if given not in _BY_ENUM_NAME:
        raise UnsupportedError(f"the type {given} is not supported")
    return _BY_ENUM_NAME[given]
