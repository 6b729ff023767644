"""An op that is prepared for inputs of certain specs, and can run many times."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from teletensor_protocol import ops, specs
from teletensor_protocol.errors import Error, translate
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

# Takes Values and Python scalars. The caller keeps no other reference to an operand that
# it has no more use for, so that a result can take over its buffer. The list may be emptied.
Runner: TypeAlias = Callable[[Job, list[Any]], list[Value]]


@dataclasses.dataclass(eq=False, slots=True)
class Step:
    op: Op
    outputs: list[Spec]
    run: Runner
    kernel: Callable[..., Any] | None = None  # NumPy's, if it needs only the inputs' arrays
    traits: Any = None  # its `FusionTraits`, if it may be moved, fused or left out
    attrs: Attrs = ()
    # Its threaded kernel alone, which gives None if it declines.
    try_threads: Callable[[Job, list[Any]], list[Value] | None] | None = None
    is_long: Callable[[Job], bool] | None = None  # then it writes into no input


def specs_of(operands: Sequence[Any]) -> list[Spec]:
    return [
        x.spec if type(x) is Value else specs.SCALAR_SPECS.get(type(x)) or x.spec for x in operands
    ]


def describe_failure(error: Exception, op: Op) -> Error:
    """The error of a step that ran, with the name of its op or function."""
    is_named = op.effect is Effect.CALL or op is ops.packs.pack_op
    return translate(error, "" if is_named else op.label)
