"""Exports with TensorFlow's results, and a short way to write functions in its text format."""

import io
import json
from typing import NamedTuple

import numpy as np

import teletensor as tt
from support import ROOT

FOLDER = ROOT / "tests/tf_functions"
SIGNATURES = json.loads((FOLDER / "op_signatures.json").read_text(encoding="utf-8"))
BASIC_CASES = sorted(path.stem for path in FOLDER.glob("*.pb"))
with np.load(FOLDER / "more_exports.npz") as _archive:
    _PACKED = {name: _archive[name].tobytes() for name in _archive}
MORE_CASES = sorted(_PACKED)


class Case(NamedTuple):
    data: bytes
    inputs: list
    variables: list
    results: list
    variables_after: list


def load_case(name):
    if name in BASIC_CASES:
        with np.load(FOLDER / f"{name}.npz") as archive:
            arrays, data = dict(archive), (FOLDER / f"{name}.pb").read_bytes()
    else:
        arrays = dict(np.load(io.BytesIO(_PACKED[name])))
        data = arrays["library"].tobytes()

    def numbered(stem):
        count = sum(key.rstrip("0123456789") == stem for key in arrays)
        return [arrays[f"{stem}{i}"] for i in range(count)]

    return Case(data, *map(numbered, ("in", "var", "out", "after")))


def assert_close(handles, expected):
    assert [(x.dtype, x.shape) for x in handles] == [(y.dtype, y.shape) for y in expected]
    for index, (x, y) in enumerate(zip(handles, expected, strict=True)):
        if y.dtype.kind in "fc":
            tolerance = {2: 1e-2, 4: 1e-4, 8: 1e-11}[y.real.itemsize]
            np.testing.assert_allclose(x, y, tolerance, tolerance, err_msg=f"result {index}")
        else:
            np.testing.assert_array_equal(x, y, err_msg=f"result {index}")


def check_case(case, data=None, prepare=lambda x: x):
    variables = [tt.Variable(x) for x in case.variables]
    results = tt.from_tensorflow(data or case.data)(*map(prepare, case.inputs), *variables)
    handles, expected = [*results, *variables], [*case.results, *case.variables_after]
    assert [(x.dtype, x.shape) for x in handles] == [(y.dtype, y.shape) for y in expected]
    assert_close(tt.resolve(*handles), expected)


def _attrs(attrs):
    return " ".join(f'attr {{ key: "{key}" value {{ {text} }} }}' for key, text in attrs.items())


def node(name, op, *inputs, **attrs):
    """An attribute is the text of its value, such as "b: true"."""
    listed = " ".join(f'input: "{text}"' for text in inputs)
    return f'node_def {{ name: "{name}" op: "{op}" {listed} {_attrs(attrs)} }}'


def const(name, dtype, shape, values=""):
    dims = " ".join(f"dim {{ size: {n} }}" for n in shape)
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {dims} }} {values} }}"
    return node(name, "Const", dtype=f"type: DT_{dtype}", value=tensor)


def func(name, **attrs):
    return f'func {{ name: "{name}" {_attrs(attrs)} }}'


def function(inputs, results, *nodes, name="f", declares=""):
    """`inputs` maps names to types, and `results` maps references to types.

    A type is a name such as "FLOAT", or the fields of an argument.
    """

    def arg(kind, label, spec):
        return f'{kind} {{ name: "{label}" {spec if ":" in spec else f"type: DT_{spec}"} }}'

    args = [arg("input_arg", label, spec) for label, spec in inputs.items()]
    args += [arg("output_arg", f"out{i}", spec) for i, spec in enumerate(results.values())]
    returns = [f'ret {{ key: "out{i}" value: "{text}" }}' for i, text in enumerate(results)]
    signature = f'signature {{ name: "{name}" {" ".join(args)} {declares} }}'
    return "\n".join([signature, *nodes, *returns])


def library(*functions):
    return "\n".join(f"function {{ {text} }}" for text in functions)
