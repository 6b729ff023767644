"""The handle declares methods whose bodies other modules install. Editors see only the former."""

import ast
import inspect

import teletensor as tt
from teletensor._handles import handle


def declarations():
    tree = ast.parse(inspect.getsource(handle))
    [kind] = [x for x in tree.body if getattr(x, "name", "") == "TensorHandle"]
    return kind.body


def test_each_declared_method_is_installed_with_its_parameters_and_docstring():
    empty = [
        x
        for x in declarations()
        if isinstance(x, ast.FunctionDef)
        and all(isinstance(getattr(line, "value", None), ast.Constant) for line in x.body)
        and isinstance(x.body[-1], ast.Expr)
    ]
    assert {"__getitem__", "reshape", "resolve", "preview"} <= {x.name for x in empty}
    for declared in empty:
        member = vars(tt.TensorHandle)[declared.name]
        function = getattr(member, "fget", member)
        assert function.__code__.co_filename != handle.__file__, declared.name
        assert inspect.getdoc(member) == ast.get_docstring(declared) or not ast.get_docstring(
            declared
        )
        if not declared.name.startswith("_"):
            names = [x.arg for x in ast.walk(declared.args) if isinstance(x, ast.arg)][1:]
            assert sorted(names) == sorted(list(inspect.signature(function).parameters)[1:])


def test_each_declared_operator_is_a_plain_function_of_the_class():
    blocks = [x for x in declarations() if isinstance(x, ast.If)]
    assignments = [x for block in blocks for x in block.body if isinstance(x, ast.Assign)]
    names = [target.id for x in assignments for target in x.targets]
    assert "__rdivmod__" in names
    assert [x for x in names if not inspect.isfunction(vars(tt.TensorHandle).get(x))] == []
