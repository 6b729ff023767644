"""A named model as a function, for the RPC `Call`. It needs no onnxruntime."""

import json
from typing import Any

from teletensor_protocol import dtypes, functions, literals, ops, specs, tensors
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.packs import arguments, models, results
from teletensor_protocol.v1.data_pb2 import FunctionDef

_MAX_STEM = 200
_MALFORMED = (ValueError, TypeError, LookupError, RecursionError)


def as_function(structure: bytes) -> tuple[FunctionDef, list[int], list[str]] | None:
    """For a nest that is one model: a function, the members that fill its last parameters
    (counted from 1), and the names of its results. The caller checks that those members exist.

    The first parameters are the required inputs. In their names ":" and whatever cannot be printed
    become "_", and a name that is taken by then gains a number. Outputs that are no arrays are left
    out.
    """
    try:
        leaf = json.loads(structure)["nest"]["leaf"]
        if leaf["compound"] != "model":
            return None
    except _MALFORMED:
        return None
    try:
        parts = dict(json.loads(leaf["parts"])["nest"]["items"])
        member, signature = parts["data"]["leaf"]["member"], models.read(parts["signature"])
        if type(member) is not int or member < 1:
            raise ValueError
    except _MALFORMED:
        raise InvalidValueError("what is kept of the model is malformed") from None
    return _calling(signature), [member], [x.name for x in signature.results]


def _calling(signature: models.Signature) -> FunctionDef:
    inputs = [x for x in signature.inputs if x.is_array and not x.is_optional]
    *names, data, node_name = _legal([*(x.name for x in inputs), "weights", "run"])
    definition = FunctionDef(name="model", version=functions.FORMAT_VERSION)
    for name, port in zip(names, inputs, strict=True):
        spec = specs.dense(port.shape, dtypes.named(port.dtype))
        definition.parameters.add(name=name, spec=tensors.encode_spec(spec))
    spec = specs.dense((None,), dtypes.named("uint8"))
    definition.parameters.add(name=data, spec=tensors.encode_spec(spec))

    node = definition.nodes.add(name=node_name, op=ops.packs.pack_op.name)
    for name in (data, *names):
        node.inputs.add(ref=name)
    places = [object() for _ in node.inputs]
    by_place: dict[Any, arguments.Input] = {x: arguments.Input(i) for i, x in enumerate(places)}
    feeds = {port.name: x for port, x in zip(inputs, places[1:], strict=True)}
    wanted = signature.results
    attrs = {
        "name": f"{models.PACK}.run_model",
        "arguments": arguments.write(
            [places[0], feeds, [x.name for x in wanted]], {}, by_place.get
        ),
        "results": results.write([specs.dense(None, dtypes.named(x.dtype)) for x in wanted]),
    }
    for name, text in attrs.items():
        node.attrs[name].CopyFrom(literals.encode(text))
    definition.results.extend(str(functions.Ref(node_name, i)) for i in range(len(wanted)))
    return definition


def _legal(names: list[str]) -> list[str]:
    found: dict[str, None] = {}
    for position, name in enumerate(names):
        name = "".join(x if x.isprintable() and x != ":" else "_" for x in name[:_MAX_STEM])
        while not name or name in found:
            name += f"_{position}"
        found[name] = None
    return list(found)
