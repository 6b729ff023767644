"""What `tt.load` and `tt.save` do in every format."""

import gc
import os
import signal
import sys
import threading

import grpc
import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, Server, assert_equal_arrays, assert_matches, eventually, run_python
from support.formats import each_format, read_with_library, write_with_library
from teletensor_protocol.v1 import formats_pb2, service_pb2_grpc
from teletensor_protocol.v1 import service_pb2 as pb

NAMED = ("npz", "safetensors", "h5", "zarr", "parquet")
BINARY = ("npy", *NAMED)
ALL = (*BINARY, "csv")
CUBE = np.arange(7 * 4 * 5.0).reshape(7, 4, 5)
MATRIX = CUBE[:, :, 0] / 7
LACKS = {"safetensors": ["complex128"], "parquet": ["complex64", "complex128"]}


def extremes(dtype):
    if dtype.kind == "b":
        return np.array([True, False, False, True])
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    info = np.finfo(dtype)
    x = np.array([info.max, info.smallest_subnormal, -0.0, np.nan], dtype)
    if dtype.kind == "c":
        x.imag = [-np.inf, 0.1, 2, 0]
    return x


def assert_all_match(handles, arrays):
    assert handles.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_matches(handles[name], array)


@each_format(*NAMED)
def test_every_dtype_passes_to_and_from_the_library(folder, suffix):
    arrays = {x.name: extremes(x) for x in DTYPES if x.name not in LACKS.get(suffix, [])}
    write_with_library(folder / f"theirs.{suffix}", arrays)
    loaded = folder.load(f"theirs.{suffix}")
    assert_all_match(loaded, arrays)
    tt.save(folder(f"ours.{suffix}"), loaded)
    found = read_with_library(folder / f"ours.{suffix}")
    for name, array in arrays.items():
        assert_equal_arrays(found[name], array)
    for name in LACKS.get(suffix, []):
        with pytest.raises(TypeError, match=f"has no {name}"):
            tt.save(folder(f"ours.{suffix}"), tt.ones(2, name))


@each_format(*BINARY)
def test_one_array_comes_back_as_a_handle(folder, suffix):
    arrays = [MATRIX, MATRIX[:, :1], MATRIX[0], CUBE.T, np.ones((0, 3), "i2"), -np.zeros(2)]
    for array in [*arrays, np.array(2.5), np.ones((3, 0))]:
        if suffix == "parquet" and array.shape in ((), (3, 0)):
            with pytest.raises(ValueError, match="cannot have the shape"):
                tt.save(folder("x.parquet"), array)
            continue
        tt.save(folder(f"x.{suffix}"), array)
        assert_matches(folder.load(f"x.{suffix}"), array)


@each_format(*NAMED)
def test_keys_choose_among_named_arrays(folder, suffix):
    arrays = {"b": MATRIX, "a": MATRIX[:, 0], "é.c d": CUBE}
    tt.save(folder(f"x.{suffix}"), arrays)
    assert_all_match(folder.load(f"x.{suffix}"), arrays)
    assert_matches(folder.load(f"x.{suffix}", "b"), MATRIX)
    assert_all_match(folder.load(f"x.{suffix}", ["é.c d"], index=2), {"é.c d": CUBE[2]})
    with pytest.raises(KeyError, match=rf"x.{suffix}': there is no .*'z', only .*'b'"):
        folder.load(f"x.{suffix}", "z")
    tt.save(folder(f"x.{suffix}"), {"only": MATRIX})
    assert_all_match(folder.load(f"x.{suffix}"), {"only": MATRIX})


def random_index(rng, shape):
    def term(n):
        bounds = [None if rng.random() < 0.4 else rng.integers(-n - 1, n + 2) for _ in "ab"]
        step = rng.choice([1, 1, 2, 3, -1, -2, 10**6])
        return rng.integers(-n, n) if rng.random() < 0.2 else slice(*bounds, step)

    terms = [term(n) for n in shape]
    start = rng.integers(len(terms) + 1)
    terms[start : start + rng.integers(3)] = [...]
    terms.insert(rng.integers(len(terms) + 1), None)
    return tuple(terms)


@each_format(*ALL)
def test_an_index_gives_what_numpy_would(folder, suffix):
    array, rng = MATRIX if suffix == "csv" else CUBE, np.random.default_rng(0)
    if suffix == "csv":
        np.savetxt(folder / "x.csv", array, delimiter=",")
    else:
        write_with_library(folder / f"x.{suffix}", {"arr_0": array})
    for index in [(-1,) * array.ndim, *(random_index(rng, array.shape) for _ in range(15))]:
        assert_matches(folder.load(f"x.{suffix}", index=index), array[index])
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 7"):
        folder.load(f"x.{suffix}", index=7)


@each_format(*ALL)
@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.large
def test_random_indices_of_a_saved_array(folder, suffix, ndim):
    if suffix == "csv" and ndim > 2:
        pytest.skip("CSV holds up to two axes")
    shape, rng = (5, 4, 3, 2)[:ndim], np.random.default_rng(ndim)
    array = rng.random(shape)
    tt.save(folder(f"x.{suffix}"), array)
    steps = np.s_[1::2, 4:0:-3, ::-3, 2::2, 3::-2]
    for index in [*steps, *(random_index(rng, shape) for _ in range(25))]:
        assert_matches(folder.load(f"x.{suffix}", index=index), array[index])


@each_format(*BINARY)
def test_arrays_of_several_blocks(folder, suffix):
    array = np.arange(3 * 400_000.0).reshape(-1, 3)
    array = array if suffix == "parquet" else array.reshape(2, -1)
    tt.save(folder(f"x.{suffix}"), array)
    for index in np.s_[..., ::-1, 1:, np.s_[:, 1::5000], np.s_[:, ::-3]]:
        assert (folder.load(f"x.{suffix}", index=index).resolve() == array[index]).all()


@each_format("npy", "npz", "h5", "zarr")
def test_column_major_and_big_endian_files(folder, suffix):
    array = np.asfortranarray(CUBE[:3], ">c16")
    write_with_library(folder / f"x.{suffix}", {"arr_0": array})
    x = folder.load(f"x.{suffix}")
    assert_matches(x, CUBE[:3].astype(complex))
    assert_matches(folder.load(f"x.{suffix}", index=np.s_[::-2, 1]), CUBE[2::-2, 1].astype(complex))
    if suffix.startswith("np"):
        assert x.strides == array.strides
        tt.save(folder(f"y.{suffix}"), x)
        assert read_with_library(folder / f"y.{suffix}")["arr_0"].flags.f_contiguous


@each_format(*ALL)
def test_a_root_that_is_not_on_a_disk(ctx, suffix):
    tt.save(f"bucket/x.{suffix}", tt.ones(3))
    tt.save(f"bucket/x.{suffix}", MATRIX)
    assert_matches(tt.load(f"bucket/x.{suffix}"), MATRIX)
    assert_matches(tt.load(f"bucket/x.{suffix}", index=np.s_[2:5, 1]), MATRIX[2:5, 1])


def test_the_data_does_not_cross_the_wire(ctx, folder):
    tt.save(folder("x.npy"), tt.arange(1e6))
    x = folder.load("x.npy")
    stats = ctx.stats()
    assert stats.bytes_sent + stats.bytes_received < 20_000
    assert (x.shape, stats.live_tensors, stats.live_bytes) == ((10**6,), 1, 8 * 10**6)


def test_views_variables_and_local_values_are_saved_as_they_are_now(folder):
    x, variable = tt.asarray(CUBE), tt.Variable([1.0, 2.0])
    variable.assign_add([1.0, 1.0])
    things = {"view": x[::-2, 1].T, "masked": x[x > 137], "variable": variable, "list": [1, 2]}
    tt.save(folder("x.npz"), {**things, "file": 2.5, "wide": tt.broadcast_to(x[0, 0], (2, 5))})
    expected = {
        "view": CUBE[::-2, 1].T,
        "masked": [138.0, 139],
        "variable": [2.0, 3],
        "list": [1, 2],
    }
    assert_all_match(folder.load("x.npz"), {**expected, "file": 2.5, "wide": [CUBE[0, 0]] * 2})


@each_format("npy", "npz", "safetensors", "h5")
def test_a_loaded_array_and_its_file_are_independent(folder, suffix):
    path = folder / f"x.{suffix}"
    write_with_library(path, {"arr_0": CUBE})
    before = path.read_bytes()
    x, y = folder.load(path.name), folder.load(path.name)
    y += 1
    assert_matches(y, CUBE + 1)
    assert path.read_bytes() == before
    with path.open("r+b") as file:
        file.write(bytes(len(before)))
    assert_matches(x, CUBE)


def test_the_format_comes_from_the_suffix_or_the_option(folder):
    tt.save(folder("X.NPY"), MATRIX)
    tt.save(folder("x.bin"), MATRIX, format=".NPY")
    assert (folder / "X.NPY").read_bytes() == (folder / "x.bin").read_bytes()
    assert_matches(folder.load("x.bin", format="npy"), MATRIX)
    with pytest.raises(ValueError, match=r"x.bin' names no format: pass format= one of npy, npz"):
        folder.load("x.bin")


def test_the_device_selects_the_context(ctx, server, folder):
    with tt.connect(server.url, new=True) as other:
        device = ctx.devices()[0]
        tt.save(folder("x.npy"), MATRIX, device=device)
        assert folder.load("x.npy", device=device).device == device
        assert other.stats().bytes_sent < MATRIX.nbytes
        with pytest.raises(ValueError, match="different contexts"):
            tt.save(folder("x.npz"), {"a": tt.ones(1), "b": tt.ones(1, device=device)})


def test_the_embedded_server_takes_local_paths(tmp_path):
    code = """
        import os, pathlib, sys, numpy as np, teletensor as tt
        tt.connect()
        os.chdir(sys.argv[1])
        tt.save("x.npy", tt.arange(3))
        print(np.load("x.npy"), tt.load(pathlib.Path("x.npy").absolute()).resolve())
    """
    assert run_python(code, tmp_path).stdout == "[0 1 2] [0 1 2]\n"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"key": "a"}, ValueError, "key= does not apply to the format npy"),
        ({"header": False}, ValueError, "header= does not apply"),
        ({"format": "xlsx"}, ValueError, "no format 'xlsx'"),
        ({"index": [0, 1]}, TypeError, "integers, slices"),
        ({"index": True}, TypeError, "integers, slices"),
        ({"index": np.s_[::0]}, ValueError, "step cannot be zero"),
        ({"index": (0, 0, 0)}, IndexError, "too many indices"),
        ({"header": 0}, TypeError, "header= is a bool"),
        ({"skiprows": -1}, ValueError, "skiprows= is a count"),
    ],
)
def test_bad_options(folder, options, error, message):
    np.save(folder / "x.npy", MATRIX)
    with pytest.raises(error, match=message) as caught:
        folder.load("x.npy", **options)
    assert isinstance(caught.value, tt.Error) and "damaged" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "x", "message"),
    [
        ("x.npy", {"a": 1}, "holds one array"),
        ("x.npz", {}, "empty"),
        ("x.npz", {1: 1}, "a name is a string"),
        ("x.npz", {"a": {"b": 1}}, "cannot hold dicts"),
        ("x.npy", np.array(["a"]), "'<U1' is not supported"),
        ("missing/x.npy", 1, "No such file"),
    ],
)
def test_what_cannot_be_saved(folder, name, x, message):
    with pytest.raises(tt.Error, match=message):
        tt.save(folder(name), x)
    assert not folder.contents()


@each_format(*ALL)
def test_paths_are_the_servers(folder, suffix):
    with pytest.raises(FileNotFoundError, match="roots: bucket, data, fixed"):
        folder.load(f"missing.{suffix}")
    with pytest.raises(PermissionError, match="read-only"):
        tt.save(f"fixed/x.{suffix}", MATRIX)


@each_format("npy", "npz", "safetensors", "h5", "parquet")
def test_a_truncated_file_is_named(folder, live, suffix):
    path = folder / f"x.{suffix}"
    write_with_library(path, {"arr_0": CUBE})
    whole = path.read_bytes()
    for length in (0, 5, 40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        for index in (..., 0):
            with pytest.raises(ValueError, match=rf"x.{suffix}'.* (damaged|truncated).*: \w"):
                folder.load(path.name, index=index)
    assert live() == (0, 0)


@each_format(*ALL)
def test_saving_a_failed_value_keeps_the_old_file(ctx, folder, failing, suffix):
    tt.save(folder(f"x.{suffix}"), MATRIX)
    before = folder.contents()
    with pytest.raises(ValueError, match=r"negative integer powers.*issued at"):
        tt.save(folder(f"x.{suffix}"), failing())
    assert folder.contents() == before
    ctx.sync()


@pytest.fixture(scope="module")
def cramped(root):
    """A server that cannot write a file of over 64 KiB, as on a full disk."""
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("another process's limits cannot be set")
    with Server("--writable-root", f"data={root}") as running:
        running.set_limit(resource.RLIMIT_FSIZE, 1 << 16)
        yield running


@each_format(*ALL)
def test_a_save_that_fails_midway_keeps_the_old_file(folder, cramped, suffix):
    tt.save(folder(f"x.{suffix}"), MATRIX)
    before = folder.contents()
    with tt.connect(cramped.url, new=True), pytest.raises(OSError, match=rf"x.{suffix}.*too large"):
        tt.save(folder(f"x.{suffix}"), tt.random.default_rng(0).random((20_000, 4)))
    assert folder.contents() == before


def test_a_compressed_hdf5_save_that_fails_midway(folder, cramped, h5py):
    with tt.connect(cramped.url, new=True):
        x = tt.random.default_rng(0).random((20_000, 4))
        with pytest.raises(OSError, match=r"x.h5.*too large"):
            tt.save(folder("x.h5"), x, compress=True)
        assert not folder.contents()
        tt.save(folder("x.h5"), MATRIX, compress=True)


class Plain:
    """The plain RPCs."""

    def __init__(self, channel, server):
        self.stub, self.metadata = service_pb2_grpc.TeletensorStub(channel), server.metadata
        request = pb.CreateContextRequest(protocol_version=1)
        self.attachment = self.stub.CreateContext(request, metadata=self.metadata).attachment

    def start(self, method, request):
        request.attachment = self.attachment
        return getattr(self.stub, method).future(request, metadata=self.metadata, timeout=60)

    def call(self, method, request):
        return self.start(method, request).result()


@pytest.fixture
def plain(server):
    with server.open_channel() as channel:
        yield Plain(channel, server)


def test_plain_rpcs(folder, plain):
    np.savez(folder / "x.npz", a=MATRIX, b=CUBE)
    loaded = plain.call("Load", formats_pb2.LoadRequest(path=folder("x.npz"), index=["1:3"]))
    assert [(x.name, x.header.shape) for x in loaded.arrays] == [("a", [2, 4]), ("b", [2, 4, 5])]
    plain.call("Save", formats_pb2.SaveRequest(path=folder("y.npy"), ids=[loaded.arrays[1].id]))
    assert_equal_arrays(np.load(folder / "y.npy"), CUBE[1:3])
    for method, request in [
        ("Load", formats_pb2.LoadRequest(path=folder("x.npz"), id=loaded.arrays[0].id)),
        ("Load", formats_pb2.LoadRequest(id=loaded.arrays[0].id, unpack=100)),
        ("Save", formats_pb2.SaveRequest(path=folder("y.npz"), ids=[1, 2])),
        ("Save", formats_pb2.SaveRequest(path=folder("y.npz"), ids=[1, 2], names=["a", "a"])),
    ]:
        assert plain.start(method, request).code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_cancelled_save_keeps_the_old_file(folder, plain):
    np.save(folder / "x.npy", np.zeros(20_000_000, bool))
    (folder / "y.csv").write_text("1\n")
    [x] = plain.call("Load", formats_pb2.LoadRequest(path=folder("x.npy"))).arrays
    saving = plain.start("Save", formats_pb2.SaveRequest(path=folder("y.csv"), ids=[x.id]))
    assert eventually(lambda: len(list(folder.path.iterdir())) > 2)
    plain.call("Cancel", pb.CancelRequest())
    assert saving.code() == grpc.StatusCode.CANCELLED
    assert sorted(os.listdir(folder.path)) == ["x.npy", "y.csv"]
    assert (folder / "y.csv").read_text() == "1\n"


def test_a_load_can_be_cancelled(folder, plain):
    (folder / "x.csv").write_text("1.5\n" * 20_000_000)
    loading = plain.start("Load", formats_pb2.LoadRequest(path=folder("x.csv")))
    assert eventually(lambda: plain.call("Cancel", pb.CancelRequest()) and loading.done())
    assert loading.code() == grpc.StatusCode.CANCELLED
    assert plain.call("GetStats", pb.StatsRequest()).live_bytes == 0


def test_ctrl_c_while_waiting_for_a_load_leaves_no_array(ctx, folder, live):
    np.savez(folder / "x.npz", *np.ones((1500, 2)))
    timer = threading.Timer(0.005, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as caught:
        timer.start()
        folder.load("x.npz")
    timer.join()
    assert live() == (0, 0) and caught.traceback


def test_ctrl_c_at_any_line_of_a_load_leaves_no_array(ctx, folder):
    np.savez(folder / "x.npz", a=MATRIX, b=CUBE)

    def load_until(count):
        def trace(frame, event, _):
            nonlocal count
            if event == "line" and (count := count - 1) == 0:
                raise KeyboardInterrupt
            return trace if frame.f_code.co_name == "run_load" else None

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            return folder.load("x.npz")
        except KeyboardInterrupt:
            return None
        finally:
            sys.settrace(previous)

    count = 1
    while not load_until(count):
        if ctx.stats().live_tensors:
            gc.collect()
        assert ctx.stats().live_tensors == 0
        count += 1
    assert count > 10


def test_a_function_cannot_load_or_save(folder):
    np.save(folder / "x.npy", MATRIX)
    with pytest.raises(NotImplementedError, match=r"call tt\.load outside"):
        tt.function(lambda x: x + folder.load("x.npy"))(tt.ones(4))
    with pytest.raises(NotImplementedError, match=r"call tt\.save outside"):
        tt.function(lambda x: tt.save(folder("y.npy"), x))(tt.ones(4))


def test_a_missing_library_says_what_to_install(root, tmp_path):
    extras = {"h5py": "hdf5", "pyarrow": "parquet", "safetensors": "safetensors", "zarr": "zarr"}
    extras |= {"tifffile": "images", "PIL": "images"}
    suffixes = {"tifffile": "tif", "PIL": "png"}
    for library in extras:
        (tmp_path / f"{library}.py").write_text("raise ImportError('not installed')")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    with Server("--root", f"data={root}", env={"PYTHONPATH": path}) as bare, tt.connect(bare.url):
        for library, extra in extras.items():
            (root / (name := f"empty.{suffixes.get(library, extra)}")).touch()
            with pytest.raises(NotImplementedError, match=rf"pip install 'teletensor\[{extra}\]'"):
                tt.load(f"data/{name}")
