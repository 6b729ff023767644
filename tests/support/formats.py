"""Each format's own library, as the other side of a load or a save."""

import importlib.util

import numpy as np
import pytest

LIBRARIES = {"safetensors": "safetensors", "h5": "h5py", "zarr": "zarr", "parquet": "pyarrow"}


def each_format(*suffixes):
    def mark(library):
        is_missing = not importlib.util.find_spec(library)
        return pytest.mark.skipif(is_missing, reason=f"{library} is not installed")

    cases = [pytest.param(x, marks=mark(LIBRARIES.get(x, "numpy"))) for x in suffixes]
    return pytest.mark.parametrize("suffix", cases)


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
