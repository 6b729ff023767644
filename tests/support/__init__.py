"""What tests of any kind use. The other modules here each serve one subject."""

from support.checkout import ROOT, SAMPLES, blocks, read_page
from support.comparisons import (
    DTYPES,
    assert_equal_arrays,
    assert_matches,
    axis_order,
    compare,
    compare_each,
    flatten,
    ill_conditioned,
    on_the_server,
    public_type,
)
from support.errors import fails, here, raises
from support.modes import BACKEND, COMMAND, EXHAUSTIVE, REPEATABLE_COMPLEX, SAME_NUMPY
from support.processes import refused_start, run_command, run_python
from support.relay import Relay
from support.servers import Server, Team, within
from support.waiting import endless_loop, eventually, interrupted_after

__all__ = [
    "BACKEND",
    "COMMAND",
    "DTYPES",
    "EXHAUSTIVE",
    "REPEATABLE_COMPLEX",
    "ROOT",
    "SAME_NUMPY",
    "SAMPLES",
    "Relay",
    "Server",
    "Team",
    "assert_equal_arrays",
    "assert_matches",
    "axis_order",
    "blocks",
    "compare",
    "compare_each",
    "endless_loop",
    "eventually",
    "fails",
    "flatten",
    "here",
    "ill_conditioned",
    "interrupted_after",
    "on_the_server",
    "public_type",
    "raises",
    "read_page",
    "refused_start",
    "run_command",
    "run_python",
    "within",
]
