"""Counts a traced function's runs from outside, since a counter inside would be an effect."""

from teletensor._tracing.tracing import TracedFunction


def python_runs(monkeypatch):
    """A list that gains "traced" or "op by op" at each call that no earlier trace serves."""
    runs = []

    def note(method, word):
        original = getattr(TracedFunction, method)

        def noting(*args):
            runs.append(word)
            return original(*args)

        monkeypatch.setattr(TracedFunction, method, noting)

    note("_trace", "traced")
    note("_run_op_by_op", "op by op")
    return runs
