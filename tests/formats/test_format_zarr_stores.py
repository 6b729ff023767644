"""A change inside a Zarr store leaves it true for other readers."""

import argparse
import os

import numpy as np
import pytest

import teletensor as tt
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Account, Budget
from teletensor_server.storage.files.remote.system import RemoteSystem
from teletensor_server.storage.files.roots import Roots

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture(params=[2, 3])
def summary(request, folder, zarr):
    """Makes a store. Gives a function for what its consolidated metadata leads a reader to."""
    group = zarr.create_group(folder / "x.zarr", zarr_format=request.param, attributes={"run": 7})
    group.create_array("v", data=np.int8([1]))
    group.create_array("g/w", data=np.int16([2, 3]))
    zarr.consolidate_metadata(folder / "x.zarr/g")
    zarr.consolidate_metadata(folder / "x.zarr")

    def read(inside=""):
        assert zarr.open_consolidated(folder / "x.zarr", mode="r").attrs["run"] == 7
        members = zarr.open_consolidated(folder / "x.zarr" / inside, mode="r").members(None)
        return {name: x[...].tolist() for name, x in members if isinstance(x, zarr.Array)}

    return read


def test_a_save_renews_every_summary_around_it(folder, summary):
    tt.save(folder("x.zarr/v"), [1.5, 2.5], format="zarr")
    tt.save(folder("x.zarr/g/new"), {"a/b": [4]}, format="zarr")
    assert summary() == {"v": [1.5, 2.5], "g/w": [2, 3], "g/new/a/b": [4]}
    assert summary("g") == {"w": [2, 3], "new/a/b": [4]}


def test_moving_and_removing_renew_it(shared_ctx, folder, summary):
    files = shared_ctx.files
    files.rename(folder("x.zarr/g/w"), folder("x.zarr/w"))
    assert (summary(), summary("g")) == ({"v": [1], "w": [2, 3]}, {})
    files.rename(folder("x.zarr/v"), folder("outside"))
    assert summary() == {"w": [2, 3]}
    with pytest.raises(OSError, match="not empty"):
        files.rename(folder("outside"), folder("x.zarr/w"))
    assert summary() == {"w": [2, 3]}
    files.rmtree(folder("x.zarr/w"))
    assert summary() == {}


def test_writing_an_arrays_metadata_renews_it(shared_ctx, folder, summary):
    files = shared_ctx.files
    name = "zarr.json" if (folder / "x.zarr/zarr.json").exists() else ".zarray"
    files.mkdir(folder("x.zarr/u"))
    files.copy(folder(f"x.zarr/g/w/{name}"), folder(f"x.zarr/u/{name}"))
    assert summary()["u"] == [0, 0]
    with files.open(folder(f"x.zarr/u/{name}"), "wb") as file:
        file.write((folder / "x.zarr/v" / name).read_bytes())
    assert summary()["u"] == [0]
    files.remove(folder(f"x.zarr/u/{name}"))
    assert "u" not in summary()


@pytest.mark.parametrize("version", [2, 3])
def test_a_plain_array_does_not_join_xarrays_dataset(folder, zarr, version):
    xr = pytest.importorskip("xarray")
    xr.Dataset({"v": ("x", [1.0])}).to_zarr(folder / "x.zarr", zarr_format=version)
    before = folder.contents()
    for name in ("v", "new"):
        with pytest.raises(ValueError, match=r"named dimensions.*a store of its own"):
            tt.save(folder(f"x.zarr/{name}"), [2.0], format="zarr")
    assert folder.contents() == before


def test_a_remote_store_passes_through_the_disk_a_little_at_a_time(tmp_path, zarr, monkeypatch):
    from teletensor_server.storage.formats import blocks
    from teletensor_server.storage.formats.zarr import writing

    monkeypatch.setattr(blocks, "BLOCK_BYTES", 800)
    monkeypatch.setattr(writing, "_OFFLOAD_BYTES", 1600)
    upload, on_disk = RemoteSystem.upload, []

    def counting(system, path, *rest):
        on_disk.append(len(os.listdir(os.path.dirname(path))))
        upload(system, path, *rest)

    monkeypatch.setattr(RemoteSystem, "upload", counting)
    flags = argparse.Namespace(root=[], writable_root=[f"w=dir://.::file://{tmp_path}"])
    location = Roots.from_flags(flags).locate("w/x.zarr", write=True)
    job = Job(Account(Budget(), Budget()), cancelled=False)
    writing.write(location, {"a/b": np.arange(1000.0)}, SaveRequest(), job)
    assert max(on_disk) <= 3
    assert zarr.open_group(tmp_path / "x.zarr")["a/b"][:].tolist() == list(range(1000))
