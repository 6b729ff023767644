"""Describes a stretch of instructions to the compiler."""

from collections.abc import Callable, Sequence
from typing import Any

from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import Error
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Effect
from teletensor_server.backends.on_numpy.compiler import forms, source
from teletensor_server.backends.on_numpy.compiler.cache import Kernel
from teletensor_server.backends.on_numpy.compiler.source import Access, Node, Port, Source
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.ir.program import Instruction, Operand, Program


def arguments(x: Instruction) -> tuple[Operand, ...]:
    """What an elementwise op, or an update that has a form, computes its elements from."""
    if x.step.op.effect is not Effect.UPDATE:
        return x.inputs
    (target, _, new), traits = x.inputs, x.step.traits
    if not dict(traits.attrs).get("combine"):
        return (new,)
    old = target if traits.is_partial else Operand(target.slot)
    return (old, new)[: len(traits.form.inputs)]


class Formula:
    """Instructions that all have forms. Its ports are the scalars, the arrays and the results."""

    def __init__(
        self, parts: Sequence[Instruction], results: Sequence[int], program: Program
    ) -> None:
        def port_of(operand: Operand, dtype: DType) -> Any:
            is_scalar = program.specs[operand.slot].form == specs.PYTHON_SCALAR
            return (operand.slot, dtype) if is_scalar else operand

        made = [Operand(x.outputs[0]) for x in parts]
        reads = [list(map(port_of, arguments(x), x.step.traits.form.inputs)) for x in parts]
        given = [x for x in dict.fromkeys(x for row in reads for x in row) if x not in made]
        scalars = [x for x in given if type(x) is not Operand]
        self.scalars: list[int] = [slot for slot, _ in scalars]
        self.arrays: list[Operand] = [x for x in given if type(x) is Operand]
        number = {x: i for i, x in enumerate([*scalars, *self.arrays, *made])}
        self._nodes = tuple(
            Node(x.step.traits.form, tuple(map(number.__getitem__, row)))
            for x, row in zip(parts, reads, strict=True)
        )
        self._results = tuple(number[Operand(slot)] for slot in results)
        self._scalar_ports = [Port(dtype, Access.SCALAR) for _, dtype in scalars]
        slots = [*(x.slot for x in self.arrays), *results]
        self.dtypes = [program.specs[slot].dtype for slot in slots]  # of the arrays and results
        self.kernel: Kernel | None = None  # the last one for blocks, which counts their work
        # The positions of the scalars that are integers, and the values that the code can take.
        self.integers = [
            (i, forms.exact_integers(dtype))
            for i, (slot, dtype) in enumerate(scalars)
            if program.specs[slot].dtype.kind == "i"
        ]

    def source(self, strides: Sequence[Ints]) -> Source:
        """For arrays and results of these strides, in bytes."""
        ports = [
            Port(dtype, Access.of(x[-1], dtype))
            for x, dtype in zip(strides, self.dtypes, strict=True)
        ]
        inputs = (*self._scalar_ports, *ports[: len(self.arrays)])
        outputs = tuple(ports[len(self.arrays) :])
        return Source(len(strides[0]), inputs, self._nodes, outputs, self._results)


def on_blocks(
    formula: Formula,
    scalars: list[Any],
    wholes: Sequence[Array | None],
    rank: int,
    options: Options,
    work: int,
) -> Callable[..., None] | None:
    """A stand-in for the formula's kernels, if its code is ready. Its last result is `out`.

    It takes boxes of `wholes`, which all have one shape or are 0-d. None stands for a gapless one.
    """
    assert options.compiler
    rank = max(rank, 2)
    steps = [
        dtype.itemsize if x is None else x.strides[-1] if x.ndim else 0
        for x, dtype in zip(wholes, formula.dtypes, strict=True)
    ]
    code = formula.source([(step,) * rank for step in steps])
    formula.kernel = options.compiler.kernel_for(code)
    function = options.compiler.function_of(formula.kernel, work)
    if function is None or any(scalars[i] not in exact for i, exact in formula.integers):
        return None
    pack, dtypes = source.operand_format((*code.inputs, *code.outputs)).pack, formula.dtypes

    def call(*inputs: Array, out: Array) -> None:
        arrays, shape = (*inputs, out), out.shape
        for x, step, dtype in zip(arrays, steps, dtypes, strict=True):
            is_along = shape[-1] == 1 or (x.strides[-1] if x.ndim else 0) == step
            if not (is_along and x.dtype == dtype and x.shape in (shape, ())):
                raise Error("a block is not laid out as its machine code expects")
        strides = [(0,) * (rank - x.ndim) + x.strides for x in arrays]
        packed = source.pack_layout((1,) * (rank - len(shape)) + shape, strides)
        function(packed, pack(*scalars, *[x.ctypes.data for x in arrays]), 0, out.size)

    return call
