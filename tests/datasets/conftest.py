import pytest

from support import Server


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="package")
def server(folder):
    with Server("--writable-root", f"data={folder}", "--memory-limit", "1GiB") as running:
        yield running
