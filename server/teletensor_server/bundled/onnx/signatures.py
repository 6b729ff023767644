"""What a session takes and gives, in the contract's terms."""

import re
from typing import Any

from teletensor_protocol import dtypes
from teletensor_protocol.errors import UnsupportedError, quote
from teletensor_protocol.packs import models

_TENSOR = re.compile(r"(optional\()?tensor\((\w+)\)\)?")
_DTYPES = {"float": "float32", "double": "float64"}
_OTHER_TYPES = {"tensor(string)": "strings", "seq(map": "a sequence of maps", "seq": "a sequence"}
_OTHER_TYPES |= {"map": "a map"}


def of(session: Any, facts: dict[str, Any], nbytes: int) -> models.Signature:
    def port(x: Any, *, is_input: bool = True, has_default: bool = False) -> models.Port:
        is_optional = has_default or x.type.startswith("optional")
        match = _TENSOR.fullmatch(x.type)
        dtype = match and _DTYPES.get(match[2], match[2])
        if dtype not in dtypes.ROWS or (is_optional and not is_input):
            names = (name for start, name in _OTHER_TYPES.items() if x.type.startswith(start))
            return models.Port(x.name, next(names, x.type), None, False, is_optional)
        axes, derived = facts["declared"].get(x.name), facts["derived"].get(x.name)
        replaced = "" if is_input else facts["replaced"].get(x.name, "")
        return models.Port(x.name, str(dtype), axes, True, is_optional, derived, replaced)

    inputs = [port(x) for x in session.get_inputs()]
    inputs += [port(x, has_default=True) for x in session.get_overridable_initializers()]
    outputs = {x.name: port(x, is_input=False) for x in session.get_outputs()}
    signature = models.Signature(
        (*inputs,), (*outputs.values(),), session.get_providers()[0], nbytes
    )
    for x in inputs:
        if not (x.is_array or x.is_optional):
            raise UnsupportedError(
                f"the input {quote(x.name)} is {x.dtype}, and a handle holds only NumPy's numbers: "
                "export the part of the model that takes those"
            )
    if not signature.results:
        kinds = ", ".join(f"{quote(x.name)} is {x.dtype}" for x in signature.outputs[:5])
        raise UnsupportedError(f"no output is an array of NumPy's numbers: {kinds}")
    return signature
