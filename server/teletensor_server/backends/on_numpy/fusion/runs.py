"""Runs a stretch of a function's small ops on bare arrays, as one instruction.

On small arrays the book-keeping for each op costs several kernels. Within a run it is known
beforehand how much memory is needed, and which temporary each ufunc can write into.
"""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import ops, specs
from teletensor_protocol.ops import Effect
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import kernels, steps
from teletensor_server.backends.on_numpy.fusion import registers
from teletensor_server.backends.on_numpy.kernels import Kernel
from teletensor_server.ir.program import Instruction, InstructionError, Program, live_after, merged
from teletensor_server.ir.steps import Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

# These keep a run short, since it cannot be cancelled and holds its inputs to the end.
_MAX_ARRAY_BYTES = 1 << 20
_MAX_RUN_BYTES = 4 << 20
_MAX_RUN_OPS = 256
_SMALL_OP_BYTES = 64 << 10  # a larger op spends most of its time without the GIL

_UNARY, _BINARY, _UNARY_INTO, _BINARY_INTO, _OTHER = range(5)
_ARRAY_OF = operator.attrgetter("array")


def merge(program: Program) -> Program:
    """The same body, with each stretch of small ops as one instruction."""
    stretches, instructions = list(_stretches(program)), []
    for stretch, kept in zip(stretches, live_after(stretches, program.results), strict=True):
        if len(stretch) == 1:
            instructions += stretch
        else:
            run = _Run(stretch, program, kept)
            instructions.append(merged(stretch, run.run, run.inputs, run.outputs, program))
    return program._replace(instructions=instructions)


def _stretches(program: Program) -> Iterator[list[Instruction]]:
    def is_small(x: Instruction) -> bool:
        op = x.step.op
        is_plain = op.effect in (Effect.NEW, Effect.VIEW) and op is not ops.manipulation.unstack
        if x.step.kernel is None or len(x.outputs) != 1 or not is_plain:
            return False
        wholes = [program.specs[slot] for slot in (*x.reads, *x.outputs)]
        return all(y.nbytes <= _MAX_ARRAY_BYTES for y in (*wholes, *map(program.spec_of, x.inputs)))

    for are_small, group in itertools.groupby(program.instructions, is_small):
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


def _converted(scalar: Any, user: Instruction, program: Program) -> Any:
    """A ufunc takes longer to convert a Python float than to add a thousand of them."""
    arrays = [x for x in map(program.spec_of, user.inputs) if x.form != specs.PYTHON_SCALAR]
    if type(scalar) is float and isinstance(user.step.kernel, np.ufunc) and len(arrays) == 1:
        dtype = arrays[0].dtype
        if dtype.kind == "f" and user.step.outputs[0].dtype == dtype:
            with np.errstate(over="ignore"):
                return np.array(scalar, dtype)
    return scalar


def _conforming(step: Step, inputs: Sequence[Spec]) -> Kernel:
    kernel, [spec] = step.kernel, step.outputs
    assert kernel
    if steps.is_blas_product(kernel, inputs):
        return np.ndarray.dot
    # The rule asked this very ufunc, and a transpose cannot surprise it.
    if (isinstance(kernel, np.ufunc) and spec.shape) or step.op is ops.manipulation.permute_dims:
        return kernel
    shape, dtype = spec.shape, spec.dtype

    def exact(*arrays: Any) -> Any:
        result = kernel(*arrays)
        is_exact = type(result) is np.ndarray and result.dtype is dtype and result.shape == shape
        return result if is_exact else steps.conform(result, spec)

    return exact


def _on_windows(kernel: Kernel, x: Instruction, program: Program) -> Kernel:
    """Takes whole arrays where the kernel takes windows."""
    views = [
        (i, window.order, kernels.bind(ops.strided.strided_view, window.attrs), program.scalars[at])
        for i, window, at in x.windows
    ]

    def call(*wholes: Any, **out: Any) -> Any:
        arrays = list(wholes)
        for i, order, view, offset in views:
            is_dense = arrays[i].transpose(order).flags.c_contiguous
            arrays[i] = view(
                arrays[i] if is_dense else kernels.copy(arrays[i], order=order), offset
            )
        return kernel(*arrays, **out)

    return call if views else kernel


class _Run:
    """Its arrays are in registers: the inputs, the constants, and then what it makes."""

    def __init__(self, stretch: list[Instruction], program: Program, kept: list[int]) -> None:
        slot_specs, scalars = program.specs, program.scalars
        made = {x.outputs[0]: x for x in stretch}
        last_read = {y.slot: i for i, x in enumerate(stretch) for y in x.inputs}
        self.inputs = [slot for slot in last_read if slot not in made and slot not in scalars]
        constants = [slot for slot in last_read if slot in scalars]
        base: dict[int, int] = {}  # of each view
        for slot, x in made.items():
            if x.step.op.effect is Effect.VIEW:
                base[slot] = base.get(x.inputs[0].slot, x.inputs[0].slot)
        # A view that outlives the run needs a Value for its base, so that comes before it.
        self.outputs = sorted({*kept, *(base[slot] for slot in kept if base.get(slot) in made)})
        last_read.update(dict.fromkeys(self.outputs, len(stretch)))
        for view, slot in base.items():
            last_read[slot] = max(last_read[slot], last_read.get(view, 0))

        def kind_of(slot: int) -> Spec | None:
            """A ufunc's result is writable and shared with nothing, so can be written over."""
            return slot_specs[slot] if isinstance(made[slot].step.kernel, np.ufunc) else None

        register = {slot: index for index, slot in enumerate((*self.inputs, *constants))}
        own, kinds = registers.assign(stretch, list(made), last_read, kind_of)
        register.update({slot: len(register) + index for slot, index in own.items()})
        self._rest = [_converted(scalars[s], stretch[last_read[s]], program) for s in constants]
        self._rest += [None] * len(kinds)
        self._code: list[tuple[int, Kernel, Any, int, int, Instruction]] = []
        self._scratch_bytes = 0
        for slot, x in made.items():
            reads, spec = [register[y.slot] for y in x.inputs], slot_specs[slot]
            kind = {1: _UNARY, 2: _BINARY}.get(len(reads), _OTHER)
            is_over_input = any(
                register[y.slot] == register[slot] for y in x.inputs if not y.window
            )
            if is_over_input and steps.can_write_over(x.step.kernel, spec):
                kind += _UNARY_INTO
            elif slot not in base and slot not in self.outputs:
                self._scratch_bytes += spec.nbytes
            first, last = (reads, 0) if kind == _OTHER else (reads[0], reads[-1])
            kernel = _conforming(x.step, list(map(program.spec_of, x.inputs)))
            self._code.append(
                (kind, _on_windows(kernel, x, program), first, last, register[slot], x)
            )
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
                    kernel(r[a], out=r[out])
                else:
                    r[out] = kernel(*[r[index] for index in a])
        except Exception as error:
            raise InstructionError(x, error) from None
        del scratch, values[:count]
        for index, result in enumerate(self._results):
            values[index].array = r[result[0]]
        return values
