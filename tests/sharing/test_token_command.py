"""`teletensor token`, and the file that it keeps."""

import hashlib
import json
import os
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import SAMPLES
from support.command import HOSTILE, teletensor
from teletensor_server.gateway.token_file import TokenFile, digest

SAMPLE = (SAMPLES / "tokens_v1.json").read_text(encoding="utf-8")


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Where the file is by default."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return tmp_path / "teletensor/tokens.json"


def write(path, text):
    path.parent.mkdir()
    path.touch(0o600)
    path.write_text(text, encoding="utf-8")


def listed(*flags):
    return [line.split()[:2] for line in teletensor("token", "list", *flags).out.splitlines()[1:]]


def test_add_list_and_revoke(path):
    assert "no tokens" in teletensor("token", "list").err and not path.parent.exists()
    status, out, err = teletensor("token", "add", "bob")
    assert status == 0 and re.fullmatch("[0-9a-f]{48}\n", out) and str(path) in err
    token = out.strip()
    assert token not in err + path.read_text() + teletensor("token", "list").out
    assert hashlib.sha256(token.encode()).hexdigest() in path.read_text()
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert teletensor("token", "add", "alice", "--admin").out != out
    assert listed() == [["alice", "admin"], ["bob", "user"]]
    assert "has a token already" in teletensor("token", "add", "bob").complaint()
    assert token not in teletensor("token", "revoke", token).complaint()
    assert teletensor("token", "revoke", "bob")[:2] == (0, "")
    assert "no token for 'bob'" in teletensor("token", "revoke", "bob").complaint()
    assert listed() == [["alice", "admin"]]
    assert os.listdir(path.parent) == ["tokens.json"]


@pytest.mark.parametrize(
    "line",
    [
        "token add --admin alice --token-file state/tokens.json",
        "token add --state-dir state alice --admin",
        "token --state-dir state add alice --admin",
        "token add alice --admin --config server.toml",
        "token --config server.toml add alice --admin",
        "--config server.toml token add alice --admin",
    ],
)
def test_flags_go_anywhere(path, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    Path("server.toml").write_text("state-dir = 'state'")
    assert teletensor(*line.split()).status == 0
    assert listed("--state-dir", "state") == [["alice", "admin"]] and not path.exists()


@pytest.mark.parametrize("user", ["", "a b", "a/b", "..", "a\n", "a" * 65, HOSTILE, "\udcff"])
def test_a_bad_name(path, user):
    assert "a user's name is" in teletensor("token", "add", user).complaint()
    assert not path.exists()


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE,
        "\ufeff" + SAMPLE.replace("\n", "\r\n"),
        unicodedata.normalize("NFD", json.dumps(json.loads(SAMPLE), ensure_ascii=False)),
    ],
    ids=["as written", "windows", "decomposed"],
)
def test_format_1_stays_readable(path, text):
    write(path, text)
    assert [grant[:3] for grant in TokenFile(path).read()] == [
        ("alice", digest("sample token of alice"), True),
        ("zoë", digest("sample token of zoë"), False),
    ]
    teletensor("token", "add", "bob")
    teletensor("token", "revoke", "bob")
    assert path.read_text() == SAMPLE


def test_an_empty_file_has_no_tokens(path):
    write(path, "")
    assert teletensor("token", "add", "bob").status == 0
    assert listed() == [["bob", "user"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SAMPLE[:60], "not JSON .* line 6"),
        ("[" * 100_000, "not JSON"),
        ("[]", 'needs a "version"'),
        (SAMPLE.replace(": 1,", ': "1",'), 'needs a "version"'),
        (SAMPLE.replace(": 1,", ": 2,"), "format version 2, .* Upgrade"),
        (SAMPLE.replace("false", '"false"'), "token 2 needs"),
        (SAMPLE.replace("alice", "alice/x"), "token 1 needs"),
    ],
    ids=range(7),
)
def test_a_damaged_or_newer_file_is_left_alone(path, text, message):
    write(path, text)
    for action in (["list"], ["add", "bob"], ["revoke", "alice"]):
        complaint = teletensor("token", *action).complaint()
        assert str(path) in complaint and re.search(message, complaint)
    assert path.read_text() == text


def test_a_file_that_others_can_read_or_that_is_no_file(path):
    write(path, SAMPLE)
    path.chmod(0o640)
    assert "chmod 600" in teletensor("token", "list").complaint()
    assert "Is a directory" in teletensor("token", "list", TOKEN_FILE=path.parent).complaint()
    assert "cannot be written" in teletensor("token", "add", "a", STATE_DIR=path).complaint()


def test_changes_at_the_same_time_are_all_kept(path):
    users = [f"user{i}" for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        tokens = list(pool.map(lambda user: TokenFile(path).add(user, is_admin=False), users))
    kept = {grant.user: grant.sha256 for grant in TokenFile(path).read()}
    assert kept == dict(zip(users, map(digest, tokens), strict=True))
