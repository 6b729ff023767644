"""Which back end a server takes."""

import argparse
import os

import pytest

import teletensor as tt
from support import refused_start, run_python
from teletensor_server.backends import choosing
from teletensor_server.backends.device import Device


class Failing(Device):
    is_numpy = False

    def __init__(self, name, error):
        super().__init__(name)
        self.error, self.is_in_host_memory = error, name.startswith("cpu")

    def try_out(self):
        raise self.error


def choose(monkeypatch, tmp_path, files, found, *flags):
    """`found` gives each installed library's devices, or its error."""

    def devices(name, args):
        if isinstance(names := found.get(name, ["cpu:0"]), Exception):
            raise names
        return [x if isinstance(x, Device) else Device(x) for x in names]

    for name in files:
        (tmp_path / name).touch()
    monkeypatch.setattr(choosing, "_DRIVER", tmp_path)
    monkeypatch.setattr(choosing, "_devices", devices)
    monkeypatch.setattr(choosing.importlib.util, "find_spec", found.get)
    choosing.add_flags(parser := argparse.ArgumentParser())
    return choosing.from_flags(parser.parse_args(flags))


@pytest.mark.parametrize(
    ("files", "found", "expected"),
    [
        (["nvidia3"], {"torch": ["gpu:0"], "jax": ["gpu:0"]}, "torch"),
        (["nvidia0"], {"torch": ["cpu:0"], "jax": ["gpu:0"]}, "jax"),
        (["dxg"], {"torch": OSError("libcuda"), "jax": ["gpu:0"]}, "jax"),
        (["nvidia0"], {"torch": ["cpu:0"]}, "numpy"),
        (["nvidiactl"], {"torch": ["gpu:0"]}, "numpy"),
    ],
)
def test_a_library_is_taken_if_it_finds_a_gpu(monkeypatch, tmp_path, files, found, expected):
    assert choose(monkeypatch, tmp_path, files, found).name == expected


@pytest.mark.parametrize("flags", [(), ("--backend", "torch")])
def test_a_gpu_that_fails_an_op_is_left_out(monkeypatch, tmp_path, caplog, flags):
    found = {"torch": [Failing("gpu:0", RuntimeError("the driver is too old")), "cpu:0"]}
    backend = choose(monkeypatch, tmp_path, ["nvidia0"], found, *flags)
    assert (backend.name, backend.names) == ("torch" if flags else "numpy", ["cpu:0"])
    assert "cannot use gpu:0, which is left out: the driver is too old" in caplog.text


def test_a_gpu_that_is_only_full_is_kept(monkeypatch, tmp_path):
    found = {"torch": [Failing("gpu:0", MemoryError("gpu:0 is out of memory")), "cpu:0"]}
    assert choose(monkeypatch, tmp_path, ["nvidia0"], found).names == ["gpu:0", "cpu:0"]


def test_a_library_that_fails_on_the_cpu_stops_the_start(monkeypatch, tmp_path):
    found = {"jax": [Failing("cpu:0", RuntimeError("No such compile option"))]}
    with pytest.raises(ValueError, match="jax fails on cpu:0: No such compile option"):
        choose(monkeypatch, tmp_path, [], found, "--backend", "jax")


@pytest.fixture
def unusable(tmp_path):
    """An environment in which importing either library fails, and leaves a trace."""
    for name in ("torch", "jax"):
        code = f"open({str(tmp_path / 'imported')!r}, 'w')\nraise ImportError('no {name} here')"
        (tmp_path / f"{name}.py").write_text(code)
    return {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}


@pytest.mark.skipif(choosing.has_gpu(choosing._DRIVER), reason="there is a GPU")
def test_with_no_gpu_neither_is_imported(unusable, tmp_path):
    result = run_python("import teletensor as tt; print(tt.connect().backend)", env=unusable)
    assert result.stdout == "numpy\n"
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_missing_library_is_named_with_its_extra(unusable, name):
    result = refused_start("--backend", name, env=unusable)
    assert result.returncode == 1
    assert f"pip install 'teletensor[{name}]': no {name} here" in result.stderr


def test_only_jax_has_stablehlo(ctx):
    with pytest.raises(NotImplementedError, match="--backend jax"):
        ctx.stablehlo(tt.function(lambda x: x + 1), tt.ones(3))
