"""Only what the manual documents is public, and all of that stays.

After adding a name or a parameter, run `make api-reference`. A line that it takes out of
public_names.txt is something that users may rely on.
"""

import io
import pydoc
import re
import runpy

import numpy as np
import pytest

import teletensor as tt
from support import ROOT, read_page

PINNED = read_page("tests/public_names.txt").splitlines()
NAMES = [line.partition("(")[0] for line in PINNED]
MANUAL = read_page("docs/api.md")
MODULES = ["fft", "linalg", "nn", "random"]


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "scripts/api_reference.py"))


def pinned_in(owner):
    return {name.rpartition(".")[2] for name in NAMES if name.rpartition(".")[0] == owner}


def completions(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_no_name_or_parameter_is_added_or_lost(script):
    found = script["public_names"]()
    assert [line for line in PINNED if line not in found] == [], "these were public"
    assert found == PINNED, "run `make api-reference` if the new ones are to be public for good"


def test_the_reference_is_current(script):
    assert script["page"]() == MANUAL, "run `make api-reference`"


def test_the_reference_has_every_name(script):
    parts = dict(re.findall(r"^##+ `?([\w.]+)`?\n(.*?)(?=^##|\Z)", MANUAL, re.M | re.S))
    parts["tt"] = parts["Arrays"]

    def is_documented(name):
        owner, _, member = name.rpartition(".")
        spelling = re.escape(script["SPECIAL"].get(member, member))
        if owner in parts:
            return name in parts or re.search(rf"`{spelling}[`( ]", parts[owner])
        named_tuple = rf"`{owner}\([^)]*\b{member}\b" if owner else rf"`{member}\("
        return name in parts or re.search(named_tuple, MANUAL)

    assert [name for name in NAMES if not is_documented(name)] == []


def test_the_reference_names_no_private_module():
    assert not re.findall(r"teletensor\._|teletensor_(?:connect|protocol)|\btt\._[a-z]", MANUAL)


def test_the_package_offers_only_its_own_names_and_numpys():
    assert {*tt.__all__} == pinned_in("tt") | {*MODULES}
    others = {name for name in dir(tt) if not name.startswith("__")} - {*tt.__all__}
    assert {*tt.__all__} <= {*dir(tt)} and "median" in others
    assert all(getattr(tt, name).__wrapped__ is getattr(np, name) for name in others)


@pytest.mark.parametrize("module", MODULES)
def test_a_module_offers_only_its_own_names(module):
    assert {*dir(getattr(tt, module))} == pinned_in(f"tt.{module}")


def test_objects_offer_only_their_public_members(three_devices):
    class Hooks:
        copy_on = copy_off = staticmethod(lambda x, device=None: x)

        def execute(self, op, inputs):
            things.append(op)
            return op.run(inputs)

    with tt.connect(three_devices.url, new=True) as ctx, ctx.files.open("data/new", "wb") as file:
        with tt.profile() as cost:
            x, double = tt.eye(2), tt.function(lambda x: x + x)
        things = [
            *(ctx, ctx.stats(), ctx.create_operation("add"), ctx.files, ctx.files.stat("data")),
            *(file, x, x.status(), x.flat, x.flags, x.device, tt.Variable(x), tt.Error()),
            *(double, double.trace(x), tt.TensorSpec(), tt.FunctionBuilder(), tt.GradientTape()),
            *(tt.from_tensorflow('signature { name: "f" }'), tt.ParallelDevice(["cpu:0"])),
            *(x.preview(), cost),
            *(tt.random.default_rng(), tt.finfo(x), tt.__array_namespace_info__()),
        ]
        custom = ctx.register_device("/job:localhost/replica:0/task:0/device:CUSTOM:0", Hooks())
        x.to_device(custom).sum()
        ctx.files.remove("data/new")
    assert type(things[-1]).__name__ == "DeviceOp"

    for thing in things:
        allowed = set()
        for base in type(thing).__mro__:
            name = base.__name__
            allowed |= pinned_in(name) | pinned_in(f"tt.{name}") | pinned_in(f"tt.random.{name}")
            allowed |= completions(base) if base in (str, Exception, io.BufferedIOBase) else set()
        assert completions(thing) <= allowed, type(thing).__name__


def test_help_describes_every_function_and_class():
    for module in (tt, *(getattr(tt, name) for name in MODULES)):
        for name in module.__all__:
            if callable(thing := getattr(module, name)):
                summary = thing.__doc__.strip().splitlines()[0]
                assert summary in pydoc.plain(pydoc.render_doc(thing)), name
