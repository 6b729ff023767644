"""A server with a folder to load from."""

import pytest

import teletensor as tt
from support import Server


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="session")
def server(root):
    roots = "--writable-root", f"data={root}", "--writable-root", "bucket=memory://"
    with Server(*roots, "--root", f"fixed={root}", "--memory-limit", "1GiB") as running:
        yield running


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
def folder(root, shared_ctx):
    path = root / str(len(list(root.iterdir())))
    path.mkdir()
    return Folder(path)


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


@pytest.fixture
def zarr():
    return pytest.importorskip("zarr", minversion="3")


@pytest.fixture
def load(folder):
    """Loads text as a CSV file."""

    def load_text(text, **options):
        (folder / "x.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return folder.load("x.csv", **options)

    return load_text
