"""Runs a stretch of a function's small ops on bare arrays, as one step.

On small arrays the book-keeping for each op costs as much as a kernel. Within a run it is known
beforehand how much memory is needed, and which temporary each ufunc can write into.
"""

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import errors, ops, specs
from teletensor_protocol.ops import Effect
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.kernels import Kernel
from teletensor_server.engine import frames, steps
from teletensor_server.engine.frames import Body, Instruction
from teletensor_server.engine.steps import Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

# These keep a run short, since it cannot be cancelled and holds its inputs to the end.
_MAX_ARRAY_BYTES = 1 << 20
_MAX_RUN_BYTES = 4 << 20
_MAX_RUN_OPS = 256
_SMALL_OP_BYTES = 64 << 10  # a larger op spends most of its time without the GIL

# Their results are writable, and shared with nothing.
_FRESH = {*ops.elementwise.BY_UFUNC.values(), ops.linear_algebra.matmul}

_UNARY, _BINARY, _UNARY_INTO, _BINARY_INTO, _OTHER = range(5)
_ARRAY_OF = operator.attrgetter("array")


def merge(body: Body) -> Body:
    """The same body, with each stretch of small ops as one instruction."""
    stretches = list(_stretches(body.instructions, body.specs))
    merged = []
    for stretch, kept in zip(stretches, frames.live_after(stretches, body.results), strict=True):
        if len(stretch) == 1:
            merged += stretch
        else:
            run = _Run(body.name, stretch, body.specs, body.scalars, kept)
            step = Step(ops.control.call, [body.specs[slot] for slot in run.outputs], run.run)
            merged.append(Instruction("", step, run.inputs, run.outputs, []))
    return body._replace(instructions=merged)


def _stretches(
    program: list[Instruction], slot_specs: Sequence[Spec]
) -> Iterator[list[Instruction]]:
    def is_small(x: Instruction) -> bool:
        op = x.step.op
        is_plain = op.effect in (Effect.NEW, Effect.VIEW) and op is not ops.manipulation.unstack
        if x.step.kernel is None or len(x.outputs) != 1 or not is_plain:
            return False
        return all(slot_specs[slot].nbytes <= _MAX_ARRAY_BYTES for slot in x.inputs + x.outputs)

    for are_small, group in itertools.groupby(program, is_small):
        stretch: list[Instruction] = []
        nbytes = 0
        for x in group:
            stretch.append(x)
            nbytes += x.step.outputs[0].nbytes if are_small else _MAX_RUN_BYTES
            if nbytes >= _MAX_RUN_BYTES or len(stretch) == _MAX_RUN_OPS:
                yield stretch
                stretch, nbytes = [], 0
        if stretch:
            yield stretch


def _converted(scalar: Any, user: Instruction, slot_specs: Sequence[Spec]) -> Any:
    """A ufunc takes longer to convert a Python float than to add a thousand of them."""
    kernel = user.step.kernel
    arrays = [slot_specs[s] for s in user.inputs if slot_specs[s].form != specs.PYTHON_SCALAR]
    if type(scalar) is float and isinstance(kernel, np.ufunc) and len(arrays) == 1:
        dtype = arrays[0].dtype
        if dtype.kind == "f" and user.step.outputs[0].dtype == dtype:
            with np.errstate(over="ignore"):
                return np.array(scalar, dtype)
    return scalar


def _is_blas_matrix(x: Spec, dtype: Any) -> bool:
    is_dense = x.nbytes and x.strides == specs.compacted(x).strides
    return bool(is_dense) and len(x.shape) == 2 and 1 not in x.shape and x.dtype == dtype


def _conforming(step: Step, inputs: Sequence[Spec]) -> Kernel:
    kernel, [spec] = step.kernel, step.outputs
    assert kernel
    is_product = kernel is np.matmul and spec.dtype.char in "fd"
    if is_product and all(_is_blas_matrix(x, spec.dtype) for x in inputs):
        return np.ndarray.dot  # the same call to BLAS, with less to do before it
    # The rule asked this very ufunc, and a transpose cannot surprise it.
    if (isinstance(kernel, np.ufunc) and spec.shape) or step.op is ops.manipulation.permute_dims:
        return kernel
    shape, dtype = spec.shape, spec.dtype

    def exact(*arrays: Any) -> Any:
        result = kernel(*arrays)
        is_exact = type(result) is np.ndarray and result.dtype is dtype and result.shape == shape
        return result if is_exact else steps.conform(result, spec)

    return exact


class _Run:
    """Its arrays are in registers. One is used again, which frees it, once its array is dead."""

    def __init__(
        self,
        function_name: str,
        stretch: list[Instruction],
        slot_specs: Sequence[Spec],
        scalars: Mapping[int, Any],
        kept: list[int],
    ) -> None:
        self._function_name = function_name
        made = {x.outputs[0]: x for x in stretch}
        given = dict.fromkeys(slot for x in stretch for slot in x.inputs if slot not in made)
        self.inputs = [slot for slot in given if slot not in scalars]
        constants = [slot for slot in given if slot in scalars]
        base: dict[int, int] = {}  # of each view
        for slot, x in made.items():
            if x.step.op.effect is Effect.VIEW:
                base[slot] = base.get(x.inputs[0], x.inputs[0])
        # A view that outlives the run needs a Value for its base, so that comes before it.
        self.outputs = sorted({*kept, *(base[slot] for slot in kept if base.get(slot) in made)})
        last_read = {s: i for i, x in enumerate(stretch) for s in x.inputs}
        last_read.update(dict.fromkeys(self.outputs, len(stretch)))
        for view, slot in base.items():
            last_read[slot] = max(last_read[slot], last_read.get(view, 0))

        register = {slot: index for index, slot in enumerate((*self.inputs, *constants))}
        self._rest = [_converted(scalars[s], stretch[last_read[s]], slot_specs) for s in constants]
        self._code: list[tuple[int, Kernel, Any, int, int, Instruction]] = []
        self._scratch_bytes = 0
        free: list[int] = []
        for position, x in enumerate(stretch):
            [slot], [spec], kernel = x.outputs, x.step.outputs, x.step.kernel
            assert kernel
            reads = [register[s] for s in x.inputs]
            dying = [s for s in dict.fromkeys(x.inputs) if s in made and last_read[s] == position]
            fitting = steps.donors(kernel, [slot_specs[s] for s in x.inputs], spec)
            owned = [s for s in dying if s not in base and made[s].step.op in _FRESH]
            donor = next((x.inputs[i] for i in fitting if x.inputs[i] in owned), None)
            free += [register[s] for s in dying if s != donor]
            kind = {1: _UNARY, 2: _BINARY}.get(len(reads), _OTHER)
            if donor is not None:
                register[slot], kind = register[donor], kind + _UNARY_INTO
            else:
                self._scratch_bytes += 0 if slot in base or slot in self.outputs else spec.nbytes
                if not free:
                    free.append(len(self.inputs) + len(self._rest))
                    self._rest.append(None)
                register[slot] = free.pop()
            first, last = (reads, 0) if kind == _OTHER else (reads[0], reads[-1])
            kernel = _conforming(x.step, [slot_specs[s] for s in x.inputs])
            self._code.append((kind, kernel, first, last, register[slot], x))
        self._small_ops = sum(x.step.outputs[0].nbytes < _SMALL_OP_BYTES for x in stretch)
        holders = [*self.inputs, *self.outputs]
        self._results = [
            (register[s], slot_specs[s], 0, holders.index(base[s]))
            if s in base
            else (register[s], slot_specs[s], slot_specs[s].nbytes, None)
            for s in self.outputs
        ]

    def run(self, job: Job, values: list[Any]) -> list[Value]:
        if job.is_alerted:
            job.check_cancelled(self._small_ops)
        account, count = job.account, len(values)
        r = [*map(_ARRAY_OF, values), *self._rest]
        x = self._code[0][-1]
        try:
            scratch = Value(account, specs.UNKNOWN, self._scratch_bytes)
            for _, spec, nbytes, holder in self._results:
                base = None if holder is None else values[holder].base or values[holder]
                values.append(Value(account, spec, nbytes, base))
            for kind, kernel, a, b, out, x in self._code:  # noqa: B007 (x names a failure)
                if kind == _BINARY:
                    r[out] = kernel(r[a], r[b])
                elif kind == _BINARY_INTO:
                    kernel(r[a], r[b], out=r[out])
                elif kind == _UNARY:
                    r[out] = kernel(r[a])
                elif kind == _UNARY_INTO:
                    kernel(r[a], r[out])
                else:
                    r[out] = kernel(*[r[index] for index in a])
        except Exception as error:
            cause = steps.describe_failure(error, x.step.op)
            raise errors.in_node(cause, self._function_name, x.name) from None
        del scratch, values[:count]
        for index, result in enumerate(self._results):
            values[index].array = r[result[0]]
        return values
