"""Which back end a server takes."""

import argparse
import os

import pytest

import teletensor as tt
from support import refused_start, run_python
from teletensor_server.backends import choosing
from teletensor_server.backends.device import Device


def choose(monkeypatch, tmp_path, files, found):
    """`found` gives each installed library's devices, or its error."""

    def devices(name, args):
        if isinstance(names := found.get(name, ["cpu:0"]), Exception):
            raise names
        return list(map(Device, names))

    for name in files:
        (tmp_path / name).touch()
    monkeypatch.setattr(choosing, "_DRIVER", tmp_path)
    monkeypatch.setattr(choosing, "_devices", devices)
    monkeypatch.setattr(choosing.importlib.util, "find_spec", found.get)
    choosing.add_flags(parser := argparse.ArgumentParser())
    return choosing.from_flags(parser.parse_args([])).name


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
    assert choose(monkeypatch, tmp_path, files, found) == expected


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
