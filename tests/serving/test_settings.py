"""Settings from flags, the environment and a TOML file."""

import re
from pathlib import Path

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches, read_page, run_python
from support.command import teletensor
from teletensor_connect.formatting import show_size
from teletensor_server.commands import serve
from teletensor_server.process import logs
from teletensor_server.runtime import units


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Writes a file of settings. `serve` leaves this process's logging alone."""
    monkeypatch.setattr(logs, "start", lambda *_: None)

    def write(text=""):
        path = tmp_path / "server.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def started(config, monkeypatch):
    """The arguments of each server that would have started."""
    runs = []
    monkeypatch.setattr(serve, "run", runs.append)
    return runs


@pytest.fixture
def read(config, started):
    def settings(text, *flags, **variables):
        result = teletensor("serve", "--config", config(text), *flags, **variables)
        assert result == (0, "", "")
        return started.pop()

    return settings


def test_a_flag_beats_a_variable_which_beats_the_file(read):
    text = "max-rank = 3\nmax_handles = 3\nmax-contexts = 3\nmax-functions = 3\nlease = '2m'"
    args = read(text, "--max-rank=1", "--lease=12h", MAX_RANK=2, MAX_HANDLES=2, MAX_CONTEXTS="")
    assert (args.max_rank, args.max_handles, args.max_contexts, args.max_functions) == (1, 2, 3, 3)
    assert (args.lease, args.checkpoint_interval) == (12 * 3600, 2)


def test_the_file_can_be_named_anywhere(config, started, tmp_path):
    path = config("max-rank = 3")
    teletensor("serve", CONFIG=path)
    teletensor("--config", path, "serve", CONFIG=tmp_path / "missing")
    assert [args.max_rank for args in started] == [3, 3]


@pytest.mark.parametrize(
    ("text", "flags", "variables", "expected"),
    [
        ("", [], {}, False),
        ("no-auth = true", [], {}, True),
        ("no-auth = false", ["--no-auth"], {}, True),
        ("no-auth = true", ["--no-auth=false"], {}, False),
        ("no-auth = true", [], {"NO_AUTH": "0"}, False),
        ("", [], {"NO_AUTH": "Yes"}, True),
    ],
)
def test_a_switch(read, text, flags, variables, expected):
    assert read(text, *flags, **variables).no_auth is expected


@pytest.mark.parametrize("value", ["'4GB'", '"4 gb"', "4_000_000_000", "4e9"])
def test_a_size_is_a_string_or_a_number(read, value):
    assert read(f"memory-limit = {value}").memory_limit == 4 * 10**9


def test_a_file_saved_on_windows(read):
    args = read("\ufeff# Café\r\nstate-dir = '/srv/état'\r\nlog-level = 'DEBUG'\r\n")
    assert (args.state_dir, args.log_level) == (Path("/srv/état"), "debug")


@pytest.mark.parametrize(
    "text",
    [
        "root = ['a=/srv/a', 'b=s3://bucket/b']",
        "root = {a = '/srv/a', b = 's3://bucket/b'}",
        "[root]\na = '/srv/a'\nb = 's3://bucket/b'",
    ],
)
def test_roots(read, text):
    assert read(text).root == ["a=/srv/a", "b=s3://bucket/b"]
    assert read(text, "--root", "c=c", "--root", "d=d").root == ["c=c", "d=d"]
    assert read(text, ROOT="c=/my data, 2,d=d e=e").root == ["c=/my data, 2", "d=d", "e=e"]


def test_the_example_in_the_manual(read):
    manual = read_page("docs/server.md")
    args = read(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    assert (args.memory_limit, args.root[0]) == (64 << 30, "data=/srv/data")


def test_paths_start_from_the_file(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/alice")
    text = """
        state-dir = "state"
        token-file = "~/tokens.json"
        listen = "unix:run/socket"
        root = "a=a"
        writable-root = ["b=file:b", "c=file:///c", "d=~/d"]
    """
    args = read(text)
    assert (args.state_dir, args.listen) == (tmp_path / "state", f"unix:{tmp_path}/run/socket")
    assert (args.token_file, args.root) == (Path("/home/alice/tokens.json"), [f"a={tmp_path}/a"])
    assert args.writable_root == [f"b=file:{tmp_path}/b", "c=file:///c", "d=/home/alice/d"]
    assert read(text, STATE_DIR="state").state_dir == Path("state")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("memory-limt = '4GiB'", "'memory-limt' in FILE is no setting. .* 'memory-limit'"),
        ("MAX_RANK = 3", "nearest is 'max-rank'"),
        ("token = 'secret'", "'token' in FILE is no setting"),
        ("embedded = true", "no setting"),
        ("config = 'other.toml'", "no setting"),
        ('"\\u001b[2J\\n" = 1', "no setting"),
        ("[limits]\nmax-rank = 3", "'limits' in FILE .* no sections"),
        ("max-rank = 3\nmax_rank = 4", "'max_rank' in FILE is set already, as 'max-rank'"),
        ("no-auth = 'false'", "'no-auth' in FILE must be true or false"),
        ("max-rank = true", "'max-rank' in FILE must be a number"),
        ("max-rank = [3]", "'max-rank' in FILE must be a number"),
        ("max-rank = 2.5", "'max-rank' in FILE: '2.5' is not a whole number"),
        ("listen = 7531", "'listen' in FILE must be a string"),
        ("lease = 12:00:00", "'lease' in FILE must be"),
        ("memory-limit = 'lots'", "'memory-limit' in FILE: 'lots' is not a size"),
        ("memory-limit = inf", "is not a size"),
        ("memory-limit = '99999999TB'", "too large"),
        ("log-format = 'xml'", "'log-format' in FILE: 'xml' is not one of text, json"),
        ("metrics = '9531'", "'metrics' in FILE: '9531' is not HOST:PORT"),
        ("state-dir = ''", "'state-dir' in FILE is empty"),
        ("root = ['s3://key:secret@bucket']", "'root' in FILE takes NAME=URL"),
        ("[root]\nmax-rank = 3", "'root' in FILE must be a table of strings"),
        ("\nmemory-limit = 4GiB", "FILE is not TOML.* line 2"),
        ("max-rank = 3".encode("utf-16"), "FILE is not in UTF-8"),
    ],
)
def test_a_bad_file(config, started, text, message):
    path = config(text)
    complaint = teletensor("serve", "--config", path).complaint()
    assert re.search(message, complaint.replace(str(path), "FILE"))
    assert "secret" not in complaint and not started


def test_a_missing_file_and_a_bad_variable(started, tmp_path):
    assert "No such file" in teletensor("serve", CONFIG=tmp_path / "missing").complaint()
    assert "Is a directory" in teletensor("serve", CONFIG=tmp_path).complaint()
    assert "TELETENSOR_LEASE: 'long' is not a time" in teletensor("serve", LEASE="long").complaint()
    assert "TELETENSOR_NO_AUTH: 'maybe'" in teletensor("serve", NO_AUTH="maybe").complaint()


@pytest.mark.parametrize("line", ["listen = '7531'", "max-rank = 99", "writable-root = 'a=/no/a'"])
def test_a_value_that_the_server_refuses_is_traced_to_the_file(config, line):
    path = config(f"lease = '1h'\n{line}")
    listen = [] if "listen" in line else ["--listen", "127.0.0.1:0"]
    complaint = teletensor("serve", "--config", path, *listen).complaint()
    assert complaint.endswith(f" (see {line.split()[0]!r} in {path})\n")


def test_only_a_misspelt_variable_gets_a_warning(read, caplog):
    others = dict.fromkeys(["ADDRESS", "TOKEN", "PATIENCE", "TEST_X", "SERVICE_HOST"], "x")
    others |= dict.fromkeys(["PORT", "PORT_7531_TCP_ADDR", "METRICS_PORT"], "tcp://10.0.0.1:1")
    assert not read("", **others, MEMORY_LIMT="secret", EMBEDDED="1").embedded
    assert len(caplog.messages) == 2 and "secret" not in caplog.text
    assert re.search("TELETENSOR_MEMORY_LIMT .* TELETENSOR_MEMORY_LIMIT$", caplog.messages[1])


def test_a_flag_is_spelt_in_full(config):
    assert "no flag --mem." in teletensor("serve", "--mem=1kB").complaint()
    complaint = teletensor("serve", "--token", "secret").complaint()
    assert "no flag --token" in complaint and "secret" not in complaint


def test_a_server_follows_its_file(config, tmp_path):
    np.save(tmp_path / "x.npy", [1, 2])
    path = config("memory-limit = '1MB'\nspill-limit = 0\nlisten = 'nowhere'\n[root]\ndata = '.'")
    with Server(env={"TELETENSOR_CONFIG": str(path)}) as server, tt.connect(server.url):
        assert_matches(tt.load("data/x.npy"), [1, 2])
        with pytest.raises(MemoryError):
            tt.ones(10**6).resolve()


def test_the_embedded_server_ignores_settings(tmp_path):
    variables = {"CONFIG": str(tmp_path / "missing"), "MEMORY_LIMIT": "1", "MISSPELT": "1"}
    result = run_python(
        "import teletensor as tt; print(float(tt.ones(1000).sum()))",
        env={f"TELETENSOR_{name}": value for name, value in variables.items()},
    )
    assert (result.stdout, result.stderr) == ("1000.0\n", "")


def test_sizes_and_times_for_people():
    sizes = [show_size(x) for x in (0, 1023, 1024, 3 << 29, 1 << 52)]
    assert sizes == ["0B", "1023B", "1.0KiB", "1.5GiB", "4096.0TiB"]
    times = [units.show_duration(x) for x in (0.3, 90, 600, 3 * 3600, 7 * 86400)]
    assert times == ["0.3s", "90s", "10m", "3h", "7d"]
