"""Which code around an op counts as a handler of its error. Each Python compiles it differently."""

import asyncio
import concurrent.futures
import contextlib
import gc
import runpy
import sys
import textwrap
import threading
import unittest
import weakref

import numpy as np
import pytest

import teletensor as tt
from teletensor._core.handlers import would_catch
from teletensor_protocol.errors import LinearAlgebraError

PRELUDE = """
@contextlib.contextmanager
def ignoring():
    try:
        yield
    except np.linalg.LinAlgError:
        pass

@contextlib.contextmanager
def logging_all():
    try:
        yield
    except Exception:
        raise

@contextlib.contextmanager
def tidying():
    try:
        yield
    finally:
        pass

class Timer:
    errors = (KeyError, ValueError)
    def __enter__(self): pass
    def __exit__(self, *exception): self.end = 1

class Swallower(Timer):
    def __exit__(self, kind, *rest): return kind is not None

def call(f): return f()
"""


def guarded(clauses, body="op()"):
    return f"try:\n{textwrap.indent(body, ' ')}\n{clauses}"


CAUGHT = [
    guarded("except np.linalg.LinAlgError: pass"),
    guarded("except ValueError as error: print(error)"),
    guarded("except tt.Error: pass"),
    guarded("except (KeyError, np.linalg.LinAlgError): pass"),
    guarded("except KeyError: pass\nexcept OSError as e: pass\nexcept ValueError: pass"),
    guarded("except KeyError: pass\nexcept: pass"),
    guarded("except Exception: raise"),
    guarded("except BaseException: pass"),
    guarded("except: pass\nfinally: pass"),
    guarded("except ValueError: pass", guarded("except KeyError: pass")),
    guarded("except ValueError: pass", guarded("finally: len('')")),
    guarded("except ValueError: pass", guarded("except KeyError as e: op()", "{}[0]")),
    guarded("except ValueError: pass", guarded("finally: op()", "pass")),
    guarded("except ValueError: pass", "with Timer(), tidying():\n [op() for _ in 'a']"),
    guarded("except ValueError: pass", "call(lambda: list(op() for _ in 'a'))"),
    guarded("except ValueError: pass", "for i in 'ab':\n if i == 'a': continue\n op()"),
    guarded("except ValueError: pass", "x = 1\n" * 300 + "op()"),
    guarded("except Timer.errors: pass"),
    guarded("except {0: ValueError}[0]: pass"),
    "a, b = KeyError, ValueError\n" + guarded("except (a, b): pass"),
    "with contextlib.suppress(KeyError, ValueError): op()",
    "with contextlib.suppress(Exception): op()",
    "with Timer() as t, contextlib.suppress(ValueError), tidying(): op()",
    "quiet = contextlib.suppress(ValueError)\nwith Timer() as t, quiet: op()",
    "with contextlib.suppress(ValueError) if op else Timer(): op()",
    "with Timer() if not op else contextlib.suppress(ValueError): op()",
    "with pytest.raises(np.linalg.LinAlgError, match='a'): op(); raise np.linalg.LinAlgError('a')",
    "expected = pytest.raises(ValueError)\nwith expected: op(); int('')",
    "with unittest.TestCase().assertRaises(ValueError): op(); int('')",
    "pytest.raises(ValueError, lambda: (op(), int('')))",
    "np.testing.assert_raises(ValueError, lambda: (op(), int('')))",
    "with ignoring(): op()",
    "with logging_all(): op()",
    "manager = ignoring()\nwith manager: op()",
    "with Swallower(): op()",
    "async def inner(): op()\nasync def outer():\n try: await inner()\n except ValueError: pass\n"
    "asyncio.run(outer())",
    "with concurrent.futures.ThreadPoolExecutor() as pool:\n future = pool.submit(op)\n"
    " concurrent.futures.wait([future])\n try: future.result()\n except ValueError: pass",
    "def run():\n with concurrent.futures.ThreadPoolExecutor() as pool: pool.map(call, [op])\n"
    + guarded("except ValueError: pass", "run()"),
    *[guarded("except* KeyError: pass\nexcept* ValueError: pass")] * (sys.version_info >= (3, 11)),
]
UNCAUGHT = [
    "op()",
    guarded("finally: len('')"),
    guarded("finally:\n try: len('')\n except ValueError: pass"),
    guarded("except KeyError: pass"),
    guarded("except (KeyError, OSError) as error: pass\nexcept KeyboardInterrupt: pass"),
    guarded("except ValueError: op()", "int('')"),
    guarded("except ValueError: pass\nelse: op()", "len('')"),
    guarded("except ValueError: pass\nfinally: op()", "len('')"),
    guarded("except ValueError: pass\nop()", "len('')"),
    "for i in 'a':\n try: break\n except ValueError: pass\nop()",
    "with Timer(), tidying(), threading.Lock(), np.errstate(all='ignore'): op()",
    "manager = tidying()\nwith manager: op()",
    "with contextlib.ExitStack() as stack, contextlib.nullcontext(): op()",
    "with contextlib.suppress(KeyError): op()",
    "with contextlib.suppress(ValueError): pass\nwith Timer(): op()",
    "with pytest.raises(KeyError): op(); {}[0]",
    "thread = threading.Thread(target=op); thread.start(); thread.join()",
    "with concurrent.futures.ThreadPoolExecutor() as pool: pool.submit(op).result()",
    "async def main():\n async with asyncio.Lock(): op()\nasyncio.run(main())",
    "class Case(unittest.TestCase):\n def runTest(self): op()\nCase().run()",
    *[guarded("except* KeyError: pass")] * (sys.version_info >= (3, 11)),
]


def answers(code, file="user.py"):
    """What `op` is told at each call, with the code run twice."""
    told = []
    space = {x.__name__: x for x in (asyncio, concurrent, contextlib, pytest, threading, unittest)}
    space.update(np=np, tt=tt, __name__="some")
    space["op"] = lambda: told.append(would_catch((LinearAlgebraError,)))
    compiled = compile(PRELUDE + code, file, "exec")
    for _ in range(2):
        exec(compiled, space)
    return told


@pytest.mark.parametrize("is_in_function", [False, True])
def test_handlers_are_told_from_other_clauses(is_in_function):
    def placed(code):
        return f"def main():\n{textwrap.indent(code, ' ')}\nmain()" if is_in_function else code

    assert [x for x in CAUGHT if answers(placed(x)) != [True, True]] == []
    assert [x for x in UNCAUGHT if answers(placed(x)) != [False, False]] == []


def test_a_librarys_catch_all_counts_only_if_no_users_code_is_under_it():
    def library(clause):
        space = {"__name__": "library"}
        source = f"def run(f, *args):\n try: return f(*args)\n except {clause}: pass"
        exec(compile(source, "/site-packages/library.py", "exec"), space)
        return space["run"]

    errors = (LinearAlgebraError,)
    assert library("Exception")(would_catch, errors)
    assert library("ValueError")(lambda: would_catch(errors))
    assert not library("Exception")(lambda: would_catch(errors))


def test_a_script_under_runpy_has_no_handler(tmp_path):
    (tmp_path / "script.py").write_text("answer = ask((ValueError,))")
    assert not runpy.run_path(str(tmp_path / "script.py"), {"ask": would_catch})["answer"]


def test_a_clause_that_names_a_variable_follows_it():
    def ask(kind):
        try:
            return would_catch((LinearAlgebraError,))
        except kind:
            raise

    assert [ask(x) for x in (KeyError, ValueError, KeyError)] == [False, True, False]


def test_looking_at_a_frame_keeps_none_of_its_variables_alive():
    lock, array = threading.Lock(), np.ones(3)
    alive = weakref.ref(array)
    gc.disable()
    try:
        with lock:
            would_catch((ValueError,))
        del array
        assert alive() is None
    finally:
        gc.enable()


def test_nor_does_it_empty_the_functions_own_locals():
    lock = threading.Lock()
    variables = locals()
    with lock:
        would_catch((ValueError,))
    assert variables["lock"] is lock
