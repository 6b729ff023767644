"""What teletensor adds to IPython: the `%%teletensor` magic, and tracebacks without its frames."""

import contextlib
import functools
import re
from typing import Any

from teletensor._transport import tracebacks
from teletensor_protocol.errors import Error


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext teletensor` calls. Importing teletensor in IPython does it too."""

    def teletensor(line: str, cell: str | None = None) -> None:
        """Reports a cell's ops, round trips, bytes, server time by op, and waiting lines."""
        from IPython.core.error import UsageError

        if line.partition("#")[0].strip():
            raise UsageError("%%teletensor takes no arguments: put the code on the next line")
        _report_at_end_of_cell(shell)
        if cell is not None:
            shell.run_cell(cell)

    shell.register_magic_function(teletensor, "line_cell")
    if _as_line_magic not in shell.input_transformers_cleanup:
        shell.events.register("post_execute", functools.partial(_finish_reset, shell))
        shell.input_transformers_cleanup.append(_as_line_magic)
    Error._render_traceback_ = tracebacks.for_ipython  # type: ignore[attr-defined]


def _finish_reset(shell: Any) -> None:
    """`%reset out` misses one place where IPython keeps the last three outputs."""
    for name in ("_", "__", "___"):
        present = getattr(shell.displayhook, name)
        if name in shell.user_ns_hidden and shell.user_ns.get(name) is present:
            shell.user_ns_hidden[name] = present


def _as_line_magic(lines: list[str]) -> list[str]:
    """IPython then runs the cell as any other, with its line numbers, `await` and errors."""
    if len(lines) > 1 and re.match(r"%%teletensor\s", lines[0]) and not lines[1].startswith("%%"):
        return [lines[0][1:], *lines[1:]]
    return lines


# Or a terminal would take the first line for the whole cell.
_as_line_magic.has_side_effects = True  # type: ignore[attr-defined]


def _report_at_end_of_cell(shell: Any) -> None:
    from IPython.display import display

    from teletensor._notebook.profiles import Measurement

    def end(result: Any) -> None:
        shell.events.unregister("post_run_cell", end)
        with contextlib.suppress(KeyboardInterrupt):  # IPython would report it as a fault of ours
            measurement.finish(wait=bool(result and result.success))
        display(measurement.cost)

    measurement = Measurement()
    shell.events.register("post_run_cell", end)
