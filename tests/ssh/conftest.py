import os

import pytest

import teletensor as tt
from support.ssh import SSH, SSHD, Box


@pytest.fixture(scope="session")
def _box(tmp_path_factory):
    if not (SSH and SSHD):
        pytest.skip("OpenSSH's client and server are not both installed")
    box = Box(tmp_path_factory.mktemp("box"))
    box.start()
    yield box
    box.stop()
    box.cut()
    box.end_servers()


@pytest.fixture
def box(_box, monkeypatch):
    """Its personal server is left running between tests, as it is between programs."""
    monkeypatch.setenv("PATH", f"{_box.bin}:{os.environ['PATH']}")
    monkeypatch.delenv("SSH_ASKPASS_REQUIRE", raising=False)
    yield _box
    _box.reset()


@pytest.fixture
def ctx(box):
    with tt.connect("ssh://box", new=True) as context:
        yield context
