"""Functions that run on the server step after step, with no client attached."""

import json
import math
import numbers
import time
from collections.abc import Iterator, Mapping
from typing import Any

from teletensor import _display, _tree
from teletensor._core import dispatch
from teletensor._core.values import Value
from teletensor._display import Displayed
from teletensor._handles.apply import target_in
from teletensor._handles.handle import TensorHandle
from teletensor._remote.attachment import Attachment
from teletensor._session import nests
from teletensor._session.functions import RegisteredFunctions
from teletensor._session.names import Names
from teletensor._tracing.program import Program
from teletensor._tracing.tracing import TracedFunction
from teletensor._transport import progress, sites
from teletensor._transport.retrying import UnaryCall
from teletensor_protocol import MAX_CAPTURES, errors, functions, specs, tensors
from teletensor_protocol.errors import (
    CancelledError,
    Error,
    InvalidKeyError,
    InvalidTypeError,
    InvalidValueError,
    NotFoundError,
    StateError,
    UnsupportedError,
    quote,
)
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1.admin_pb2 import JobStatus

_POLL_SECONDS = 0.25
_ACTIVE = ("queued", "running")


class Job(Displayed):
    """Made by `ctx.submit`, or found in `ctx.jobs`. Each attribute but the name asks the server."""

    __module__ = "teletensor"

    def __init__(self, attachment: Attachment, names: Names, status: JobStatus) -> None:
        self._attachment, self._names = attachment, names
        self._status = status  # as it was last seen

    @property
    def name(self) -> str:
        """Its key in `ctx.jobs`."""
        return self._status.name

    @property
    def steps(self) -> int:
        """How many it is to take in all."""
        return self._status.steps

    @property
    def state(self) -> str:
        """One of "queued", "running", "done", "failed" and "cancelled"."""
        return self._ask().jobs[0].state

    @property
    def steps_done(self) -> int:
        """How many whole steps it has taken."""
        return self._ask().jobs[0].steps_done

    @property
    def error(self) -> Error | None:
        """What has made it fail, with the line of the step that raised it."""
        return error_in(self._ask())

    def history(self, *, with_steps: bool = False) -> Any:
        """The step's scalar results over the run so far, each as a NumPy vector.

        They come in the nest that the step returns, with None for what is no scalar. A vector has
        at most 2,000 values, evenly spaced, and ends with the latest. `with_steps` gives a pair:
        the numbers of those steps, counted from 1, and that nest.
        """
        steps, values = history_in(self._ask(with_history=True))
        return (steps, values) if with_steps else values

    def variables(self) -> list[TensorHandle]:
        """The arrays that its step updates, for when they were given no names."""
        self._ask()  # it raises if a later job has the name
        attachment = self._attachment
        request = pb.NameRequest(name=self.name, output=attachment.reserve_ids(MAX_CAPTURES))
        kept = attachment.request(bind_job=request).bound.captures
        return [self._names.handle_on(Value(attachment, x.id, specs.UNKNOWN), x) for x in kept]

    def wait(self, timeout: float | None = None) -> None:
        """Returns once it is done. It raises if the job has failed or was cancelled.

        After `timeout` seconds it raises TimeoutError. Neither that nor Ctrl-C stops the job.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with progress.reporter() as reporter:
            while True:
                left = max(deadline - time.monotonic(), 0)
                found = self._ask(wait_seconds=min(left, _POLL_SECONDS))
                status = found.jobs[0]
                if status.state not in _ACTIVE:
                    break
                if not left:
                    raise TimeoutError(f"the job {quote(self.name)} is {self._progress()}")
                reporter.show(progress.Reading(self.name, status.steps_done, status.steps, "step"))
            if status.state != "done":
                cancelled = CancelledError(f"the job {quote(self.name)} was {self._progress()}")
                raise error_in(found) or cancelled

    def cancel(self) -> None:
        """Stops it, and waits for that. Its variables keep the last whole step."""
        UnaryCall(self._attachment.link, "CancelJob", self._request()).run()

    def _request(self, **fields: Any) -> pb.JobRequest:
        attachment = self._attachment.link.welcome.attachment
        return pb.JobRequest(attachment=attachment, name=self.name, id=self._status.id, **fields)

    def _ask(self, **fields: Any) -> pb.Jobs:
        found = _get(self._attachment, self._request(**fields))
        self._status = found.jobs[0]
        return found

    def _progress(self) -> str:
        return f"{self._status.state} after {self._status.steps_done:,} of {self.steps:,} steps"

    def _card(self) -> Any:
        answers: list[bytes] = []
        self._attachment.peeks.ask("GetJobs", self._request(with_history=True), answers.append)
        if not answers:
            return _display.job_card(self._status, self._attachment.peeks.excuse, None, None)
        found = pb.Jobs.FromString(answers[0])
        self._status = status = found.jobs[0]
        return _display.job_card(status, status.state, history_in(found), error_in(found))

    def _outline(self) -> str:
        return f"<teletensor.Job {self.name!r}>"


def _get(attachment: Attachment, request: pb.JobRequest) -> pb.Jobs:
    attachment.check_usable()
    return pb.Jobs.FromString(UnaryCall(attachment.link, "GetJobs", request).run())


def error_in(found: pb.Jobs) -> Error | None:
    if not found.HasField("failure"):
        return None
    failure, description = found.failure, json.loads(found.description or "{}")
    lines = description.get("lines", [])
    at = description.get("nodes", {}).get(failure.function, {}).get(failure.node)
    if at is None:
        return errors.of_kind(failure.kind, failure.message)
    where, source = lines[at]
    error = errors.of_kind(failure.kind, f"{failure.message} (issued at {where})")
    vars(error)["__notes__"] = [f"  {source}"] * bool(source)
    return error


def history_in(found: pb.Jobs) -> tuple[Any, Any]:
    steps, *vectors = (tensors.decode(x).copy() for x in found.history)
    results = json.loads(found.description or "{}").get("results")
    by_result = dict(zip(found.scalars, vectors, strict=True))
    return steps, vectors if results is None else nests.rebuild(results, by_result.get)


class Jobs(Mapping[str, Job]):
    """A context's jobs by name, with those that have ended. `del` cancels one, and forgets it."""

    def __init__(self, attachment: Attachment, names: Names) -> None:
        self._attachment, self._names = attachment, names

    def _request(self, name: str = "") -> pb.JobRequest:
        return pb.JobRequest(attachment=self._attachment.link.welcome.attachment, name=name)

    def __getitem__(self, name: str) -> Job:
        if not (isinstance(name, str) and name and name.isprintable()):
            raise InvalidKeyError(f"no job is named {quote(name)}")
        [status] = _get(self._attachment, self._request(name)).jobs
        return Job(self._attachment, self._names, status)

    def __delitem__(self, name: str) -> None:
        call = UnaryCall(self._attachment.link, "CancelJob", self[name]._request(delete=True))
        try:
            call.run()
        except (InvalidKeyError, NotFoundError):
            if not call.failures:  # else it was only the answer that was lost
                raise

    def __iter__(self) -> Iterator[str]:
        return iter([x.name for x in _get(self._attachment, self._request()).jobs])

    def __len__(self) -> int:
        return len(_get(self._attachment, self._request()).jobs)

    def __repr__(self) -> str:
        return "<teletensor jobs>"  # a repr never waits for the server


def submit(
    attachment: Attachment,
    names: Names,
    registered: RegisteredFunctions,
    step: Any,
    arguments: tuple[Any, ...],
    name: str,
    steps: int,
) -> Job:
    functions.check_name(name)
    if not isinstance(steps, numbers.Integral) or isinstance(steps, bool):
        raise InvalidTypeError(f"steps is a whole number, not {quote(steps)}")
    if not 0 < steps < 2**63:
        raise InvalidValueError(
            f"a job takes at least one step and under 2**63, not {quote(steps)}"
        )
    if not callable(step):
        raise InvalidTypeError(f"a job's step is a function, not {type(step).__name__}")
    if dispatch.active_trace.get() is not None:
        raise StateError("a traced function cannot submit a job")
    attachment.check_usable()
    target = target_in(attachment, _tree.flatten(arguments)[0])
    if not isinstance(target, Attachment):
        raise UnsupportedError("a job runs on one of the server's own devices")
    traced = step if isinstance(step, TracedFunction) else TracedFunction(step)
    fdef, results = traced._as_step(target, arguments)
    program = Program(fdef, registered.find)
    cells = [x._cell for x in program.captures]
    updated = [cells.index(x._cell) for x in program.updated]
    arrays = [x for x in _tree.flatten(results)[0] if isinstance(x, TensorHandle)]
    if not updated and any(x._spec.shape != () for x in arrays):
        raise UnsupportedError(
            f"{traced._name} updates nothing, and a job keeps only scalar results: assign the "
            "arrays that it returns to variables"
        )
    if held := next(filter(None, (names.holding_copy(x._cell) for x in program.updated)), None):
        raise UnsupportedError(
            f"{traced._name} updates an array of which the name {quote(held)} holds a copy, so "
            f"the name would never change: pass ctx[{quote(held)}] for the job to update that, or "
            "a .copy() of the array"
        )
    kept = [names.to_keep(x, is_updated=i in updated) for i, x in enumerate(program.captures)]
    request = pb.SubmitJobRequest(
        name=name,
        steps=steps,
        step=pb.RegisterFunctionRequest(
            function=fdef._message, captures=[x.id for x in kept], updated=updated
        ),
        description=_describe(program, results),
        device=target.wire_name,
    )
    return Job(attachment, names, attachment.request(submit_job=request).job)


def _describe(program: Program, results: Any) -> str:
    """What a later client needs to show the results' nest, and the line of a failure."""
    places: dict[sites.Site, int] = {}
    nodes = {
        function: {node: places.setdefault(site, len(places)) for node, site in body.items()}
        for function, body in program.sites.items()
    }
    lines = [(sites.describe(x), sites.source(x) and sites.quote(x)) for x in places]
    positions = iter(range(len(program.results)))
    nest = nests.describe(results, lambda x: next(positions) if isinstance(x, TensorHandle) else -1)
    return json.dumps({"results": nest, "lines": lines, "nodes": nodes}, separators=(",", ":"))
