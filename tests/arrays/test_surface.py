"""Every special method, method and attribute of a handle and of a variable, beside an ndarray's."""

import asyncio
import builtins
import copy
import dis
import importlib.util
import math
import operator
import pickle
import pkgutil
import re
import types
from fractions import Fraction

import numpy as np
import pytest

import teletensor as tt
from support import assert_equal_arrays, compare, compare_each, flatten, on_the_server
from support.comparisons import public_type

pytestmark = pytest.mark.usefixtures("shared_ctx")

# x holds floats, i integers and z complex numbers. f and n are a float and an integer scalar.
ARRAYS = {
    "x": np.array([[7.5, -2.25], [0.5, 4.0]]),
    "i": np.array([[7, -7], [2, 1]]),
    "z": np.array([1 + 2j, -3j]),
}
ROWS = {}


def rows(names, *templates):
    for name in names.split():
        ROWS.setdefault(name, []).extend(t.replace("@f", name) for t in templates)


BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
BINARY |= {"pow": "**", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
for word, sign in BINARY.items():
    rows(f"__{word}__", f"i {sign} 3", f"x {sign} abs(i)")
    rows(f"__r{word}__", f"3 {sign} abs(i)", f"[3, 2] {sign} x")
    rows(f"__i{word}__", f"operator.i{word}(i, 3) is i", f"operator.i{word}(x, 3) is x")
for word in ("eq", "ne", "lt", "le", "gt", "ge"):
    rows(f"__{word}__", f"operator.{word}(x, 0.5)", f"operator.{word}(i, x)")
rows("__eq__", "x == None", "x == b'a'", "x != object()", "x == {}")
rows("__matmul__", "x @ i")
rows("__rmatmul__", "[1, 2] @ x")
rows("__imatmul__", "operator.imatmul(x, i) is x", "operator.imatmul(x, x.T) is x")
rows("__divmod__", "divmod(i, 3)", "divmod(x, i)", "divmod(n, 2)", "divmod(z, 2)")
rows("__rdivmod__", "divmod(15, i)", "divmod([1.5, 2], x)", "divmod(7.5, n)")
rows("__mul__", "n * [1, 2]", "n * 'ab'", "f * [1]")
rows("__rmul__", "(1,) * n", "'ab' * n", "operator.imul(a := [1], n) is a")
rows("__neg__ __pos__ __abs__ __invert__", "operator.@f(i)", "operator.@f(x)")
rows("__bool__", "bool(f)", "bool(x)")
rows("__int__", "int(f)", "int(x)", "int(f * np.nan)", "int(f * np.inf)")
rows("__float__", "float(n)", "float(x)")
rows("__complex__", "complex(z[0])")
rows("__index__", "list(range(n))", "hex(n)", "operator.index(f)")
rows("__round__", "round(f)", "round(f, 1)", "round(n, -1)", "round(f * np.nan)")
rows("__trunc__", "math.trunc(f)")
rows("__floor__", "math.floor(f)", "math.floor(n)", "math.floor(f * np.inf)", "math.floor(x)")
rows("__ceil__", "math.ceil(f)", "math.ceil(f * np.nan)")
rows("__hash__", "{7: 'found'}[n]", "hash(f)", "hash(x + 1)")
rows("__format__", "f'{f:.1f} {n:03d} {n}'", "f'{x:.1f}'")
rows("__str__", "str(f)")
rows("__bytes__", "bytes(n)", "bytes(i)")
rows("__len__", "len(x)", "len(f)")
rows("__contains__", "4 in x", "5 in x")
rows("__iter__", "list(x)", "list(z)", "list(f)")
rows("__reversed__", "list(reversed(x))")
rows("__getitem__", "x[1]", "x[:, ::-1]", "x[x > 0]", "x[2]", "f[()]", "f[None]")
rows("__setitem__", "operator.setitem(x, 0, 3)", "operator.setitem(i, i > 1, 0)")
rows("__delitem__", "operator.delitem(x, 0)")
rows("__copy__ __deepcopy__", "(y := copy.copy(x), w := copy.deepcopy(x), x.fill(0), y + 0, w + 0)")
rows("__array__", "np.array(x, 'f4')")
rows("__array_ufunc__", "np.add(x, 1)")
rows("__array_function__", "np.sort(x)")
rows("__array_namespace__", "x.@f().sum(x)")
rows("__dlpack__ __dlpack_device__", "np.from_dlpack(x + 0)", "int(x.__dlpack_device__()[0])")

rows("T mT real imag shape ndim size itemsize nbytes strides dtype", "x.@f", "z.@f")
rows("base", "x.base is None", "(x + 0)[0].base")
rows("device to_device", "x.to_device(x.device)")
rows("flags", "x.flags.c_contiguous, x.T.flags['F'], x.flags.writeable")
rows("setflags", "(x.setflags(write=False), x.fill(0))")
rows("flat", "x.flat[1:]", "list(x.flat)", "operator.setitem(x.flat, [0, 3], 9)")
rows("real imag", "setattr(z, '@f', 5)", "setattr(x, '@f', 5)")
rows("all any argmax argmin max min mean prod std sum var", "x.@f()", "i.@f(0)", "x.@f([0])")
rows("cumprod cumsum argsort", "x.@f()", "i.@f(0)")
rows("conj conjugate copy flatten ravel squeeze transpose nonzero round", "x.@f()", "z.@f()")
rows("diagonal trace byteswap tolist tobytes", "i.@f()")
rows("argpartition partition repeat take fill searchsorted", "z.@f(1)")
rows("astype view", "x.@f('i8')")
rows("choose", "(i % 2).choose([x, 0])")
rows("clip", "x.clip(0, 5)", "x.clip(max=1)")
rows("compress", "x.compress([False, True], 1)")
rows("dot", "x.dot(i)")
rows("item", "x.item(1)", "f.item()", "x.item()")
rows("put", "x.put([0, 3], [1, 2])")
rows("reshape", "x.reshape(4)", "x.reshape(1, -1, order='F')")
rows("resize", "((y := x.T.copy('K')).resize(3, 2, refcheck=False), y)")
rows("resize", "((y := x + 0), y[0], y.resize(9))", "((y := x + 0).resize(), y)")
rows("resize", "((y := x.T).resize(1, 4), y)", "x[:, 0].resize(2)")
rows("sort", "x.sort()", "x.sort(0)")
rows("swapaxes", "x.swapaxes(0, 1)")
rows("dump", "(x.dump(path), pickle.loads(path.read_bytes()))")
rows("dumps", "pickle.loads(x.dumps())")
rows("tofile", "(x.tofile(path), path.read_bytes())")
rows("is_integer as_integer_ratio hex bit_count", "f.@f()", "n.@f()", "(f * 4).@f()", "x.@f()")
rows("is_integer as_integer_ratio hex", "f.astype('f4').@f()", "(f * np.inf).@f()", "z[0].@f()")
rows("numerator denominator", "n.@f", "f.@f", "i.@f")

# What an ndarray lacks or does otherwise, each with what stands for it there.
OWN = {
    "resolve": ("x.resolve()", "x"),
    "resolve_async": ("asyncio.run(x.resolve_async())", "x"),
    "to_numpy": ("x.to_numpy()", "x"),
    "recover": ("x.recover()", "x"),
    "summarize_value": ("x.summarize_value()", "str(x)"),
    "debug_string": ("'-2.25' in x.debug_string()", "True"),
    "preview": ("'7.5' in str(x.preview())", "True"),
    "status": ("x.status().ok", "True"),
    "device_id": ("x.device_id", "0"),
    "isna": ("hasattr(x, 'isna')", "False"),
    "__dir__": ("{'isna', 'sum'} & {*dir(x)} == {'sum'}", "True"),
    "__repr__": ("'shape=(2, 2)' in repr(x)", "True"),
    "__reduce_ex__": ("pickle.dumps(x)", "len(f)"),
}
OF_VARIABLES = {
    "assign": ("x.assign(x * 2) is x", "operator.imul(x, 2) is x"),
    "assign_add": ("x.assign_add(x) is x", "operator.iadd(x, x) is x"),
    "assign_sub": ("x.assign_sub(x) is x", "operator.isub(x, x) is x"),
    "read_value": ("x.read_value()", "x"),
    "trainable": ("x.trainable, i.trainable", "True, False"),
    "name": ("x.name", "None"),
}
TOOLS = [np, math, operator, copy, pickle, asyncio]


def outcome(expression, make, path):
    """The results and then the arrays, which may have been written; or else the error's type."""
    arrays = {name: make(x.copy()) for name, x in ARRAYS.items()}
    names = {tool.__name__: tool for tool in TOOLS} | {"np": np, "path": path} | arrays
    names |= {"f": arrays["x"][0, 1], "n": arrays["i"][0, 0]}
    try:
        with on_the_server():
            results = flatten([eval(expression, names), *arrays.values()])
        handles = [x for x in results if isinstance(x, tt.TensorHandle)]
        values = iter(tt.resolve(*handles))
    except (TypeError, ValueError, ArithmeticError, IndexError, AttributeError) as error:
        return public_type(error)
    return [next(values) if isinstance(x, tt.TensorHandle) else x for x in results]


def check(ours, numpys, make, path):
    actual, expected = outcome(ours, make, path), outcome(numpys, np.asarray, path)
    if isinstance(expected, type):
        assert isinstance(actual, type) and issubclass(actual, expected), (ours, actual, expected)
        return
    assert isinstance(actual, list), (ours, actual)
    for x, y in zip(actual, expected, strict=True):
        if isinstance(y, np.ndarray | np.generic):
            assert_equal_arrays(np.asarray(x), y)
        else:
            assert (type(x), x) == (type(y), y), ours


@pytest.mark.filterwarnings("ignore:.*has waited for the server")
@pytest.mark.parametrize("make", [tt.asarray, tt.Variable])
def test_every_name_does_what_an_ndarrays_does(make, tmp_path):
    pairs = [(row, row) for row in dict.fromkeys(flatten(list(ROWS.values())))]
    pairs += [*OWN.values(), *(OF_VARIABLES.values() if make is tt.Variable else ())]
    failures = []
    for ours, numpys in pairs:
        try:
            check(ours, numpys, make, tmp_path / "file")
        except AssertionError as error:
            failures.append(f"{ours}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("kind", [tt.TensorHandle, tt.Variable])
def test_every_name_has_a_row(kind):
    names = {
        name
        for base in kind.__mro__[:-1]
        for name, member in vars(base).items()
        if not name.startswith("_") or (re.fullmatch("__.*__", name) and callable(member))
    }
    assert names - {*ROWS, *OWN, *OF_VARIABLES} == {"__init__"}


def test_every_global_name_in_the_client_is_bound():
    """A name that is imported for the type checker alone fails only when its line runs."""

    def loaded(code):
        yield from (x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL")
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType) and inner.co_name != "__annotate__":
                yield from loaded(inner)

    for found in pkgutil.walk_packages(tt.__path__, "teletensor."):
        if found.name.startswith("teletensor._xarray.") and not importlib.util.find_spec("xarray"):
            continue
        module = importlib.import_module(found.name)
        names = set(loaded(module.__loader__.get_code(found.name)))
        assert names - {*vars(module), *vars(builtins)} == set(), found.name


WRITES = [
    *(f"operator.setitem(a, np.s_[{key}], v)" for key in ("0", ":", "[0]", "a < 1", "a[0]")),
    *(f"operator.setitem(a, np.s_[{key}], [v, 1])" for key in (":", "[0, 1]")),
    *(f"operator.setitem(a.flat, np.s_[{key}], v)" for key in (":", "[0]")),
    *(f"np.{f}(a, [1, 0], {v})" for f in ("put", "putmask", "place") for v in ("v", "[v]")),
    "a.fill(v)",
    "np.copyto(a, v, 'unsafe')",
    "np.put_along_axis(a, np.array([0]), v, 0)",
    "np.fill_diagonal(a.reshape(1, 2), v)",
    "np.insert(a, 0, v)",
    "np.full_like(a, v)",
    "np.pad(a, 1, constant_values=v)",
    "xp.asarray([v, 1], a.dtype)",
    "a.max(initial=v)",
]


@pytest.mark.parametrize("write", WRITES)
def test_a_scalar_that_does_not_fit_an_integer_element(write):
    def case(dtype, number, kind):
        def compute(xp):
            a = xp.zeros(2, dtype)
            v = {"handle": xp.asarray([number])[0], "NumPy": np.array(number)[()]}.get(kind, number)
            result = eval(write, {"np": np, "xp": xp, "operator": operator, "a": a, "v": v})
            return a if result is None else result

        return compute

    unfit = [("i8", np.nan), ("i4", -np.inf), ("i1", 300), ("u1", -1), ("i2", 1 + 1j), ("i1", 2.5)]
    kinds = ("handle", "NumPy", "Python")
    compare_each({f"{x}, {kind}": case(*x, kind) for x in unfit for kind in kinds})


@pytest.mark.parametrize("number", [np.nan, np.inf, 1j, 300])
def test_one_element_of_flat_has_one_error(number):
    compare(lambda xp: operator.setitem(xp.zeros(2, "i1").flat, 0, number))


def test_a_refused_scalar_leaves_the_array_as_it_was(wrap):
    def write(counts, x):
        counts[0] = x[0]

    counts = tt.asarray([1, 2])
    with pytest.raises(ValueError, match="NaN"):
        wrap(write)(counts, tt.asarray([np.nan]))
        counts.resolve()
    assert counts.recover().tolist() == [1, 2]


def test_a_number_that_numpy_would_make_an_object_is_not_compared_by_identity():
    with pytest.raises(TypeError, match=r"float\(\)"):
        tt.asarray([0.5]) == Fraction(1, 2)  # noqa: B015
