"""Writes a loop as LLVM IR.

No instruction has a fast-math flag, so nothing is reordered or contracted. The vectors are written
out, so that no optimizing pass has to run: those would take most of the time, and could not tell
that an update in place is safe.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import DType
from teletensor_server.backends.on_numpy.compiler.forms import INPUTS, Expression, Form
from teletensor_server.backends.on_numpy.compiler.source import Access, Port, Source

FUNCTION = "loop"
_VECTOR_BYTES = 32


class Register(NamedTuple):
    name: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return _type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def _type(dtype: DType, lanes: int) -> str:
    if dtype.kind == "f":
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _in_memory(dtype: DType) -> DType:
    return dtypes.canonical("u1") if dtype.kind == "b" else dtype


class Builder:
    """The lines of one function, with arithmetic on values of NumPy's dtypes."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()

    def emit(self, instruction: str) -> str:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def compute(self, form: Form, inputs: Sequence[Register]) -> Register:
        given = dict(zip(INPUTS, map(self.cast, inputs, form.inputs), strict=False))
        return self.cast(self._evaluate(form.expression, given), form.result)

    def _evaluate(self, expression: Expression, given: dict[str, Register]) -> Register:
        if isinstance(expression, str):
            return given[expression]
        assert isinstance(expression, tuple)
        name, *terms = expression
        values = {x: self._evaluate(x, given) for x in terms if isinstance(x, str | tuple)}
        like = [*values.values()][-1]
        operands = [values.get(x) or _constant(x, like) for x in terms]
        if name.startswith("llvm."):
            suffix = f"{'f' if like.dtype.kind == 'f' else 'i'}{8 * like.dtype.itemsize}"
            callee = f"{like.type} @{name}.{f'v{like.lanes}' if like.lanes > 1 else ''}{suffix}"
            self.declarations.add(f"declare {callee}({', '.join(x.type for x in operands)})")
            instruction = f"call {callee}({', '.join(map(str, operands))})"
        elif name == "select":
            instruction = f"select {', '.join(map(str, operands))}"
        else:
            instruction = f"{name} {like.type} {', '.join(x.name for x in operands)}"
        dtype = dtypes.BOOL if name.startswith(("fcmp", "icmp")) else like.dtype
        return Register(self.emit(instruction), dtype, like.lanes)

    def cast(self, x: Register, dtype: DType) -> Register:
        old, new = x.dtype, _type(dtype, x.lanes)
        if new == x.type:
            return x._replace(dtype=dtype)
        if dtype.kind == "b":
            test = "fcmp une" if old.kind == "f" else "icmp ne"
            return self._evaluate((test, INPUTS[0], 0), {INPUTS[0]: x})
        if old.kind == "f":
            assert dtype.kind == "f"
            name = "fpext" if dtype.itemsize > old.itemsize else "fptrunc"
        elif dtype.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        elif dtype.itemsize < old.itemsize:
            name = "trunc"
        else:
            name = "sext" if old.kind == "i" else "zext"
        return Register(self.emit(f"{name} {x} to {new}"), dtype, x.lanes)

    def load(self, address: str, dtype: DType, lanes: int = 1) -> Register:
        stored = _in_memory(dtype)
        name = self.emit(f"load {_type(stored, lanes)}, ptr {address}, align 1")
        return self.cast(Register(name, stored, lanes), dtype)

    def store(self, x: Register, address: str) -> None:
        self.lines.append(f"store {self.cast(x, _in_memory(x.dtype))}, ptr {address}, align 1")

    def repeat(self, x: Register, lanes: int) -> Register:
        if lanes == 1:
            return x
        vector, mask = _type(x.dtype, lanes), f"<{lanes} x i32> zeroinitializer"
        first = self.emit(f"insertelement {vector} poison, {x}, i32 0")
        name = self.emit(f"shufflevector {vector} {first}, {vector} poison, {mask}")
        return Register(name, x.dtype, lanes)

    def advance(self, address: str, count: int | str, unit: str = "i8") -> str:
        return self.emit(f"getelementptr {unit}, ptr {address}, i64 {count}")


def _constant(number: float, like: Register) -> Register:
    text = f"0x{struct.pack('>d', number).hex()}" if like.dtype.kind == "f" else str(number)
    if like.lanes > 1:
        text = f"splat ({_type(like.dtype, 1)} {text})"
    return like._replace(name=text)


def generate(source: Source) -> str:
    """A module with the one function. `source` says what that takes."""
    return _Nest(source).text()


class _Nest(Builder):
    """Three loops: over planes, which are found by division; over their rows; and along a row."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source, self._ports = source, (*source.inputs, *source.outputs)
        used = [x.dtype for x in self._ports] + [y for x in source.nodes for y in x.form.inputs]
        self._widths = [1]
        if all(x.access is not Access.STRIDED for x in self._ports):
            self._widths.insert(0, _VECTOR_BYTES // max(x.itemsize for x in used))
        self._lengths: list[str] = []
        self._strides: dict[int, list[str]] = {}  # of the arrays, by port
        self._origins: dict[int, str] = {}
        self._fixed: dict[tuple[int, int], Register] = {}  # along a row, by port and lanes

    def text(self) -> str:
        self._read_arguments()
        self._loop_over_rows(*self._find_plane())
        arguments = "ptr %layout, ptr %operands, i64 %start, i64 %stop"
        head = f"define void @{FUNCTION}({arguments}) nounwind {{"
        return "\n".join([*sorted(self.declarations), head, *self.lines, "}"])

    def _read_arguments(self) -> None:
        def row_of_layout(row: int) -> list[str]:
            words = range(row * self._source.rank, (row + 1) * self._source.rank)
            return [self.load(self.advance("%layout", 8 * i), dtypes.INT64).name for i in words]

        self.lines.append("entry:")
        self._lengths = row_of_layout(0)
        for i, port in enumerate(self._ports):
            word = self.advance("%operands", 8 * i)
            if port.access is Access.SCALAR:
                given = dtypes.FLOAT64 if port.dtype.kind == "f" else dtypes.INT64
                self._fix(i, self.cast(self.load(word, given), port.dtype))
            else:
                self._origins[i] = self.emit(f"load ptr, ptr {word}, align 1")
                self._strides[i] = row_of_layout(len(self._strides) + 1)
        self._branch("icmp slt i64 %start, %stop", "plane", "exit")

    def _fix(self, port: int, x: Register) -> None:
        self._fixed.update({(port, lanes): self.repeat(x, lanes) for lanes in self._widths})

    def _branch(self, test: str, then: str, otherwise: str) -> None:
        self.lines.append(f"br i1 {self.emit(test)}, label %{then}, label %{otherwise}")

    def _find_plane(self) -> tuple[list[str], dict[int, str]]:
        """Gives the index of the next element, and the address of its row in each array."""
        self.lines += ["plane:", "%first = phi i64 [%start, %entry], [%reached, %more]"]
        rest, index = "%first", list[str]()
        for length in self._lengths[:0:-1]:
            index.insert(0, self.emit(f"urem i64 {rest}, {length}"))
            rest = self.emit(f"udiv i64 {rest}, {length}")
        index.insert(0, rest)
        rows = dict(self._origins)
        for i, strides in self._strides.items():
            for count, stride in zip(index[:-1], strides, strict=False):
                rows[i] = self.advance(rows[i], self.emit(f"mul i64 {count}, {stride}"))
        self.lines.append("br label %row")
        return index, rows

    def _loop_over_rows(self, index: list[str], rows: dict[int, str]) -> None:
        *_, height, width = self._lengths
        self.lines += [
            "row:",
            "%position = phi i64 [%first, %plane], [%reached, %more]",
            f"%y = phi i64 [{index[-2]}, %plane], [%next.y, %more]",
            f"%x = phi i64 [{index[-1]}, %plane], [0, %more]",
            *(f"%row.{i} = phi ptr [{x}, %plane], [%next.{i}, %more]" for i, x in rows.items()),
            "%row.start = sub i64 %position, %x",
            "%left = sub i64 %stop, %row.start",
            f"%is.last = icmp slt i64 %left, {width}",
            f"%end = select i1 %is.last, i64 %left, i64 {width}",
        ]
        for i, port in enumerate(self._source.inputs):
            if port.access is Access.REPEATED:
                self._fix(i, self.load(f"%row.{i}", port.dtype))
        start, before = "%x", "row"
        for lanes in self._widths:
            start, before = self._loop_along_row(lanes, start, before)
        self.lines.append("%reached = add i64 %row.start, %end")
        self._branch("icmp slt i64 %reached, %stop", "more", "exit")
        self.lines += ["more:", "%next.y = add i64 %y, 1"]
        for i, strides in self._strides.items():
            self.lines.append(f"%next.{i} = getelementptr i8, ptr %row.{i}, i64 {strides[-2]}")
        self._branch(f"icmp slt i64 %next.y, {height}", "row", "plane")
        self.lines += ["exit:", "ret void"]

    def _loop_along_row(self, lanes: int, start: str, before: str) -> tuple[str, str]:
        """As far as whole vectors go. Gives where it stopped, and the block that follows it."""
        body, after, x = f"by.{lanes}", f"after.{lanes}", f"%x.{lanes}"
        last = self.emit(f"sub i64 %end, {lanes}")
        self._branch(f"icmp sle i64 {start}, {last}", body, after)
        choice = f"phi i64 [{start}, %{before}], [{x}.next, %{body}]"
        self.lines += [f"{body}:", f"{x} = {choice}"]
        self._compute_at(x, lanes)
        self.lines.append(f"{x}.next = add i64 {x}, {lanes}")
        self._branch(f"icmp sle i64 {x}.next, {last}", body, after)
        self.lines.append(f"{after}:")
        return self.emit(choice), after

    def _compute_at(self, x: str, lanes: int) -> None:
        def address(i: int, port: Port) -> str:
            if port.access is Access.GAPLESS:
                return self.advance(f"%row.{i}", x, _type(_in_memory(port.dtype), 1))
            return self.advance(f"%row.{i}", self.emit(f"mul i64 {x}, {self._strides[i][-1]}"))

        source = self._source
        values = [
            self._fixed.get((i, lanes)) or self.load(address(i, port), port.dtype, lanes)
            for i, port in enumerate(source.inputs)
        ]
        for form, inputs in source.nodes:
            values.append(self.compute(form, [values[i] for i in inputs]))
        for i, result in enumerate(source.results, len(source.inputs)):
            self.store(values[result], address(i, self._ports[i]))
