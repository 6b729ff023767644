"""A server with a folder to load from, and each format's own library as the other side."""

import importlib.util

import numpy as np
import pytest

import teletensor as tt
from support import Server
from support.object_stores import started_once

LIBRARIES = {"safetensors": "safetensors", "h5": "h5py", "zarr": "zarr", "parquet": "pyarrow"}


def each_format(*suffixes):
    def mark(library):
        is_missing = not importlib.util.find_spec(library)
        return pytest.mark.skipif(is_missing, reason=f"{library} is not installed")

    cases = [pytest.param(x, marks=mark(LIBRARIES.get(x, "numpy"))) for x in suffixes]
    return pytest.mark.parametrize("suffix", cases)


@started_once
def root(tmp_path_factory):
    yield tmp_path_factory.mktemp("root")


_servers = []


@pytest.fixture
def server(root, pytestconfig):
    """One for all the modules that import this, so that it imports the libraries once."""
    roots = "--writable-root", f"data={root}", "--writable-root", "bucket=memory://"
    if not _servers:
        _servers.append(Server(*roots, "--root", f"fixed={root}", "--memory-limit", "1GiB"))
        pytestconfig.add_cleanup(_servers[0].__exit__)
    return _servers[0]


class Folder:
    """`folder / name` is a file's path here, and `folder(name)` the server's."""

    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name

    def __call__(self, name):
        return f"data/{self.path.name}/{name}"

    def load(self, name, *arguments, **options):
        return tt.load(self(name), *arguments, **options)

    def contents(self):
        return {x: x.is_file() and x.read_bytes() for x in self.path.rglob("*")}


@pytest.fixture
def folder(root, ctx):
    path = root / str(len(list(root.iterdir())))
    path.mkdir()
    return Folder(path)


def write_with_library(path, arrays):
    if path.suffix == ".npy":
        np.save(path, *arrays.values())
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".safetensors":
        from safetensors.numpy import save_file

        save_file({name: np.asarray(x, order="C") for name, x in arrays.items()}, path)
    elif path.suffix == ".h5":
        import h5py

        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".zarr":
        import zarr

        group = zarr.create_group(path)
        for name, x in arrays.items():
            group.create_array(name, shape=x.shape, dtype=x.dtype, chunks=(3,) * x.ndim)[...] = x
    else:
        import pyarrow as pa
        import pyarrow.parquet as pq

        columns = {name: x if x.ndim == 1 else x.tolist() for name, x in arrays.items()}
        pq.write_table(pa.table(columns), path, row_group_size=3)


def read_with_library(path):
    if path.suffix == ".npy":
        return {"arr_0": np.load(path)}
    if path.suffix == ".npz":
        with np.load(path) as archive:
            return dict(archive)
    if path.suffix == ".safetensors":
        from safetensors.numpy import load_file

        return load_file(path)
    if path.suffix == ".h5":
        import h5py

        with h5py.File(path) as file:
            return {name: file[name][...] for name in file}
    if path.suffix == ".zarr":
        import zarr

        return {name: np.asarray(x[...]) for name, x in zarr.open_group(path, mode="r").arrays()}
    import pyarrow.parquet as pq

    table = pq.read_table(path)
    return {name: table[name].to_numpy() for name in table.column_names}
