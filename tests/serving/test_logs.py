"""The server's log."""

import datetime
import json
import re

from support import run_python
from support.command import HOSTILE

PROGRAM = f"""
    import logging, sys, threading, warnings
    from teletensor_server.process import logs

    def fail():
        raise ValueError(text)

    class Doomed:
        def __del__(self):
            fail()

    text = {HOSTILE!r} + "\\udcff"
    logs.start(*sys.argv[1:])
    log = logging.getLogger("teletensor_server.gateway.service")
    fields = dict(user="zoë", context=text, peer=None, level="x", ops=3, share=float("nan"))
    log.info("closed %s", text, extra=fields)
    log.debug("detail")
    logging.getLogger("library").debug("credentials")
    logging.getLogger("library").warning(text)
    warnings.warn(text)
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    Doomed()
    fail()
"""


def lines_of(*settings):
    lines = run_python(PROGRAM, *settings).stderr.splitlines()
    assert all(line.isprintable() for line in lines)
    return lines


def test_text():
    lines = lines_of("text", "info")
    assert all(re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z [A-Z]+ ", x) for x in lines)
    levels = [line.split()[1] for line in lines]
    assert levels == ["INFO", "WARNING", "WARNING", "ERROR", "ERROR", "CRITICAL"]
    controls = r"a\nb\r\x1b[2J\x9b\u202e\u2028\u200b"
    assert lines[0].partition(" ")[2] == (
        rf'INFO [user=zoë context="{controls}\"\\ user=root\udcff" ops=3 share=nan] '
        rf'closed {controls}"\ user=root\udcff'
    )
    assert "[logger=library]" in lines[1]
    assert all(controls in line for line in lines)
    assert all("Traceback" in line for line in lines[3:])


def test_json():
    first, detail, library, warning, *failures = map(json.loads, lines_of("json", "debug"))
    text = HOSTILE + r"\udcff"
    time = datetime.datetime.strptime(first.pop("time"), "%Y-%m-%dT%H:%M:%S.%f%z")
    assert time.utcoffset() == datetime.timedelta(0)
    assert first == {
        "level": "info",
        "logger": "teletensor_server.gateway.service",
        "message": f"closed {text}",
        "user": "zoë",
        "context": text,
        "ops": 3,
        "share": "nan",
    }
    assert (detail["message"], library["message"]) == ("detail", text)
    assert f"UserWarning: {text}" in warning["message"]
    assert [x["traceback"].endswith(f"ValueError: {text}") for x in failures] == [True] * 3


def test_a_level():
    assert [line.split()[1] for line in lines_of("text", "error")] == ["ERROR", "ERROR", "CRITICAL"]
