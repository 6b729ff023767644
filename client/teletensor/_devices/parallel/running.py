"""Runs one op on all of a parallel device's components."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._core.device_target import DeviceTarget
from teletensor._devices.parallel import cutting, moving, reducing
from teletensor._devices.parallel.moving import Parts
from teletensor._handles.apply import apply_on
from teletensor._handles.handle import TensorHandle
from teletensor._handles.reading import resolve
from teletensor._remote.attachment import Attachment, attachment_of
from teletensor_protocol import functions, ops
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.functions import Function, Ref
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec

# On smaller arrays an op ends before a second thread could begin.
_LARGE_BYTES = 1 << 16


class Runner:
    def __init__(self, targets: Sequence[DeviceTarget]) -> None:
        self._targets = targets
        indices = range(len(targets))
        self._custom = [i for i in indices if not isinstance(targets[i], Attachment)]
        served = [i for i in indices if i not in self._custom]
        self._servers = moving.by_context(served, targets.__getitem__)

    def run(
        self, op: Op, attrs: Attrs, inputs: Sequence[Any], outputs: Sequence[Spec] = ()
    ) -> list[Parts]:
        """`inputs` are parts and numbers. `outputs` only help to tell whether the op is large."""
        if not cutting.is_collective(op, attrs):
            return self._run_on_each(op, attrs, inputs, outputs)
        if op is ops.control.all_reduce:
            return [reducing.across(inputs[0], self._targets, dict(attrs).get("reduction", "sum"))]
        bodies = functions.named_in(attrs)
        if op is ops.control.if_else:
            return self._call(bodies[0 if self._agreed(inputs[0]) else 1], inputs[1:])
        if op is ops.control.while_loop:
            return self._loop(bodies[0], inputs, len(bodies[0].results) - 1)
        known = dict(zip((Ref(name, 0) for name in bodies[0].parameters), inputs, strict=True))
        for stage in cutting.stages(bodies[0]):
            # A piece gives back all that is still needed.
            take = known.__getitem__ if cutting.is_collective(*stage[:2]) else known.pop
            results = self.run(stage.op, stage.attrs, list(map(take, stage.inputs)))
            known.update(zip(stage.outputs, results, strict=True))
        return results

    def _run_on_each(
        self, op: Op, attrs: Attrs, inputs: Sequence[Any], outputs: Sequence[Spec]
    ) -> list[Parts]:
        results: dict[int, list[TensorHandle]] = {}
        attrs = cutting.self_contained(attrs) if op.takes_function else attrs

        def run(indices: Sequence[int]) -> None:
            for i in indices:
                own = [x[i] if type(x) is tuple else x for x in inputs]
                results[i] = apply_on(self._targets[i], op, attrs, own)

        sizes = [*outputs, *[x[0]._spec for x in inputs if type(x) is tuple]]
        is_large = op.takes_function or any(
            not x.is_known or x.nbytes >= _LARGE_BYTES for x in sizes
        )
        for home, indices in self._servers.items():
            if is_large and len(indices) > 1:
                attachment_of(home).side_by_side(len(indices), functools.partial(run, indices))
            else:
                run(indices)
        run(self._custom)
        return list(zip(*[results[i] for i in range(len(self._targets))], strict=True))

    def _call(self, function: Function, inputs: Sequence[Parts]) -> list[Parts]:
        return self.run(ops.control.call, (("function", function),), inputs)

    def _agreed(self, condition: Parts) -> bool:
        """It waits: which `all_reduce` comes next cannot be left to each component."""
        arrays = resolve(*condition)
        for array in arrays:
            ops.control.check_condition(Spec(array.shape, None, None))
        truths = list(map(bool, arrays))
        if len(set(truths)) > 1:
            raise InvalidValueError(
                f"the components disagree on the condition of a cond or while_loop that has an "
                f"all_reduce in it: {truths}. Make the condition from the result of an all_reduce"
            )
        return truths[0]

    def _loop(self, body: Function, inputs: Sequence[Parts], count: int) -> list[Parts]:
        condition, *values = inputs
        turns = 0
        while self._agreed(condition):
            condition, *values[:count] = self._call(body, values)
            turns += 1
        counted = np.array(turns, np.int64)
        return [moving.upload_to_all(counted, counted.dtype, self._targets), *values[:count]]
