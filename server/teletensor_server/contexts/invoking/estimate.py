"""Decides whether a function is sure to be so short that the event loop can run it."""

import math
from collections.abc import Sequence

from teletensor_protocol import functions, ops
from teletensor_protocol.functions import Function, Ref
from teletensor_protocol.ops import Effect
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import durations, scratch

_MAX_SECONDS = 0.001
_SECONDS_PER_NODE = 5e-6
_SECONDS_PER_LISTED = 1e-7


class _LongError(Exception):
    pass


def memory_needed(
    function: Function, inputs: Sequence[Spec], listed: int, max_size: int
) -> int | None:
    """In bytes, or None if it may be long. `listed` counts the numbers that travel in lists."""
    estimate = _Estimate(listed * _SECONDS_PER_LISTED, max_size)
    try:
        estimate.check(inputs)
        estimate.add(function, inputs)
    except _LongError:
        return None
    return estimate.nbytes


class _Estimate:
    def __init__(self, seconds: float, max_size: int) -> None:
        self.nbytes, self._seconds, self._max_size = 0, seconds, max_size

    def check(self, arrays: Sequence[Spec]) -> None:
        """From `max_size` on, a kernel would wait for other threads."""
        are_small = all(x.is_known and math.prod(x.shape) < self._max_size for x in arrays)
        if not are_small or any(x.device for x in arrays) or self._seconds > _MAX_SECONDS:
            raise _LongError

    def add(self, function: Function, inputs: Sequence[Spec]) -> None:
        known = {Ref(name, 0): x for name, x in zip(function.parameters, inputs, strict=True)}
        for node in function.nodes:
            op, given = node.op, functions.input_specs(node, known)
            self.check(outputs := op.infer(given, node.attrs))
            self._seconds += _SECONDS_PER_NODE * max(len(outputs), 1)
            self.nbytes += sum(x.nbytes for x in outputs)
            if op is ops.control.call:
                self.add(functions.named_in(node.attrs)[0], given)
            elif op.effect is Effect.CALL or op is ops.packs.pack_op:
                raise _LongError  # a loop may not end, and a new branch may import a library
            elif op.effect in (Effect.NEW, Effect.UPDATE):
                seconds, is_linear, _ = durations.estimate(op, node.attrs, given, outputs)
                self._seconds += seconds * (1 if is_linear else durations.UNDERFLOW_SLOWNESS)
                self.nbytes += scratch.Peak(op, node.attrs, given, outputs).worst_bytes()
            if op.effect not in (Effect.NEW, Effect.FORWARD) and given:  # it may copy its base
                self._seconds += given[0].nbytes * durations.PER_BYTE / 1e9
                self.nbytes += given[0].nbytes
            known.update((Ref(node.name, i), x) for i, x in enumerate(outputs))
        self.check([])
