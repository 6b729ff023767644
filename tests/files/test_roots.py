"""A client reaches what the operator has granted, and nothing else."""

import argparse
import errno
import os

import pytest

import teletensor as tt
from support import Server, refused_start, run_python
from teletensor_protocol import errors
from teletensor_server.storage.files import roots


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    base = tmp_path_factory.mktemp("operator")
    for folder in ("root/inside", "root-private"):
        (base / folder).mkdir(parents=True)
    (base / "root-private/secret").write_text("secret")
    (base / "root/inside/file").write_text("granted")
    for link, target in {
        "out": "../root-private",
        "leak": base / "root-private/secret",
        "dangling": "../root-private/new",
        "loop": "loop",
        "past-loop": "loop/../out",
        "near": "inside",
    }.items():
        (base / "root" / link).symlink_to(target)
    os.mkfifo(base / "root/fifo")
    return base


@pytest.fixture(scope="module")
def files(base):
    flags = ["--writable-root", f"data={base / 'root'}", "--root", "devices=/dev"]
    with Server(*flags) as server, tt.connect(server.url, new=True) as context:
        yield context.files


def uses_of(files, tmp_path):
    """Every call that takes a path; the first seven read or write a file's contents."""
    return [
        files.read_bytes,
        lambda path: files.read_bytes(path, 0, 1),
        lambda path: files.download(path, tmp_path / "download"),
        lambda path: files.write_bytes(path, b"changed"),
        lambda path: files.open(path, "a"),
        lambda path: files.copy(path, "data/copy"),
        lambda path: files.copy("data/inside/file", path),
        lambda path: files.rename(path, "data/moved"),
        lambda path: files.rename("data/inside/file", path),
        *(files.list, files.glob, files.stat, files.exists),
        *(files.makedirs, files.remove, files.rmdir, files.rmtree),
    ]


def grant(*flags):
    parser = argparse.ArgumentParser()
    roots.add_flags(parser)
    return roots.Roots.from_flags(parser.parse_args(flags, argparse.Namespace(embedded=False)))


@pytest.mark.parametrize(
    "path",
    [
        "data/../root-private/secret",
        "data/inside/..",
        "{base}/root-private/secret",
        "file://{base}/root-private/secret",
        "data/x::file://{base}/root-private/secret",
        "memory://data",
        "data/out",
        "data/out/secret",
        "data/out/missing",
        "data/leak",
        "data/dangling",
        "data/.teletensor-partial-0/x",
    ],
)
def test_a_path_that_leads_out_is_refused(files, base, tmp_path, path):
    for use in uses_of(files, tmp_path):
        with pytest.raises(PermissionError) as caught:
            use(path.format(base=base))
        assert "{base}" in path or str(base) not in str(caught.value)
    assert [x.read_text() for x in (base / "root-private").iterdir()] == ["secret"]
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("path", ["data/loop", "data/past-loop/secret", "data/\0", "data/\udcff"])
def test_a_malformed_path_is_an_error(files, path):
    with pytest.raises(OSError) as caught:
        files.read_bytes(path)
    assert isinstance(caught.value, tt.Error)
    assert caught.value.errno in (errno.EINVAL, errno.EACCES)


def test_links_within_a_root_are_followed_but_not_moved(files, base):
    assert files.glob("data/*/*") == ["data/inside/file", "data/near/file"]
    assert files.glob("data/**/secret") == files.glob("data/l[e]ak") == files.glob("") == []
    files.mkdir("data/tree")
    (base / "root/tree/up").symlink_to("../inside/file")
    (base / "root/tree/out").symlink_to(base / "root-private")
    files.write_bytes("data/tree/up", b"granted")
    assert (base / "root/tree/up").is_symlink()
    for path in ("data/tree", "data/tree/up"):
        with pytest.raises(PermissionError, match="cannot be moved"):
            files.rename(path, "data/moved")
    with pytest.raises(NotADirectoryError):
        files.rmtree("data/near")
    files.rmtree("data/tree")
    assert (base / "root-private/secret").exists() and (base / "root/inside/file").exists()


def test_a_folder_is_renamed_on_a_local_disk(files):
    files.makedirs("data/before/inner")
    files.rename("data/before", "data/after")
    assert files.glob("data/[ab]*/*") == ["data/after/inner"]
    files.rmtree("data/after")


def test_fifos_and_devices_do_not_hang_the_server(files, tmp_path):
    for use in uses_of(files, tmp_path)[:7]:
        with pytest.raises(OSError, match="FIFO"):
            use("data/fifo")
    with pytest.raises(OSError, match="device"):
        files.read_bytes("devices/zero")
    assert files.exists("data/fifo") and not files.isfile("data/fifo")


@pytest.mark.parametrize("path", ["x.npy", "data/x.npy", "data/missing/x.npy", ""])
def test_a_missing_path_lists_the_roots(files, path):
    with pytest.raises(FileNotFoundError, match=r"Paths are the server's.*: data, devices$"):
        files.open(path)


def test_a_server_without_roots_says_so(ctx):
    assert ctx.files.list() == []
    with pytest.raises(FileNotFoundError, match="no roots"):
        ctx.files.stat("x.npy")


def test_a_name_that_is_not_utf8_does_not_spoil_a_listing(files, base):
    files.mkdir("data/old")
    (base / "root/old" / os.fsdecode(b"caf\xe9")).touch()
    assert files.list("data/old") == ["caf\\udce9"]
    files.rmtree("data/old")


def test_a_librarys_error_does_not_say_where_the_root_is(base):
    location = grant("--writable-root", f"data={base / 'root'}").locate("data/inside/file")
    with pytest.raises(ValueError, match=r"^cannot parse data/inside/file$"), location.reporting():
        raise ValueError(f"cannot parse {location.local_path}")
    with pytest.raises(OSError, match=r"cannot make 'file'$"), location.replacing() as path:
        raise OSError(f"cannot make {path!r}")


def test_a_plug_ins_root_confines_too(base):
    granted = grant("--root", f"data=dir://.::file://{base / 'root'}")
    assert granted.locate("data/inside/file").read_range(1, 99) == b"ranted"
    for path in ("data/out/secret", "data/%2e%2e/x", "data/..\\x", "data/x?versionId=1"):
        with pytest.raises(PermissionError):
            granted.locate(path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--root", "data"], "NAME=URL"),
        (["--root", "a/b=."], "NAME=URL"),
        (["--root", "data=/no/such/folder"], "is not a folder"),
        (["--root", "data=file://"], "is not a folder"),
        (["--root", "data=nonesuch://user:password@x"], "no fsspec plug-in .* 'nonesuch'$"),
        (["--root", "data=.", "--writable-root", "data=."], "two roots"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(ValueError, match=message):
        grant(*flags)


def test_a_bad_flag_stops_the_command():
    result = refused_start("--root", "data=/no/such/folder")
    assert result.returncode == 1
    assert result.stderr == "teletensor: root 'data': '/no/such/folder' is not a folder\n"


def test_any_os_error_is_translated():
    for number in errno.errorcode:
        original = OSError(number, os.strerror(number), "/the/operators/path")
        failure = errors.to_failure(original)
        error = errors.of_kind(failure.kind, failure.message)
        assert isinstance(error, OSError) and str(error) == os.strerror(number)
    assert errors.translate(OSError(errno.ENOSPC, "full")).errno == errno.ENOSPC


def test_the_embedded_server_takes_paths_as_its_client_would(tmp_path):
    code = """
        import os, pathlib, sys
        import teletensor as tt, teletensor_server.cli
        assert "fsspec" not in sys.modules
        files = tt.connect().files
        files.mkdir("[a]")
        os.chdir("[a]")
        files.write_bytes(pathlib.Path("x::y"), b"1")
        files.copy("~/[a]/x::y", "../z")
        assert files.list() == files.glob("*") == files.glob("**") == ["x::y"]
        assert files.glob("../z*") == ["../z"]
        assert files.glob("~/z*") == [os.path.expanduser("~/z")]
        assert files.read_bytes(os.path.abspath("../z")) == b"1"
        for path in ("", "memory://x"):
            try:
                files.rmtree(path)
            except OSError as error:
                print(type(error).__mro__[2].__name__)
    """
    result = run_python(code, cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert (result.stderr, result.stdout) == ("", "FileNotFoundError\nPermissionError\n")
    assert sorted(os.listdir(tmp_path)) == ["[a]", "z"]
