"""Names a line that waits for a distant server again and again."""

import collections
import warnings

from teletensor._transport import patience, sites

_MANY_WAITS = 300


class WaitTally:
    def __init__(self) -> None:
        self._counts: collections.Counter[tuple[str, int]] = collections.Counter()

    def count(self) -> None:
        """A filter can make its warning raise."""
        if patience.awaiter.get() is not None:  # a coroutine's wait holds nothing up
            return
        frame = sites.users_frame()
        line = frame.f_code.co_filename, frame.f_lineno
        self._counts[line] += 1
        if self._counts[line] == _MANY_WAITS:
            warnings.warn_explicit(
                f"{sites.describe((frame.f_code, frame.f_lasti), is_short=True)} has waited for "
                f"the server {_MANY_WAITS} times, each a round trip. Work on whole arrays, fetch "
                "them once with resolve(), or keep the loop on the server with tt.while_loop. "
                "Inside `try`, an op that can fail waits too",
                UserWarning,
                *line,
                module=sites.module_of(frame),
            )
