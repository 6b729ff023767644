"""Jobs as users know them: a function that runs step after step, with no client attached.

A job's count and history are variables, which change together with those that its step updates. So
any checkpoint has a whole step, and the job goes on from there.
"""

import collections
import functools
import logging
import secrets
import threading
import time
from typing import Any

import numpy as np

from teletensor_protocol import errors, ops, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import (
    AlreadyExistsError,
    InvalidKeyError,
    NotFoundError,
    StorageError,
    quote,
)
from teletensor_protocol.functions import stem_of
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1.admin_pb2 import JobStatus
from teletensor_server.backends import moving
from teletensor_server.backends.backend import Backend
from teletensor_server.engine import programs
from teletensor_server.ir.steps import Step, describe_failure, specs_of
from teletensor_server.runtime import jobs, shared_slots
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Account, Value, fetch
from teletensor_server.runtime.shared_slots import Registration, SharedSlot, Unloaded
from teletensor_server.runtime.threads import Lane, Threads
from teletensor_server.runtime.users import User

MAX_HISTORY = 2000
_MAX_SCALARS = 16
_YIELD_SECONDS = 0.001

_log = logging.getLogger(__name__)


def _value_of(array: Array, account: Account) -> Value:
    """No limit refuses it, since its step has been taken."""
    value = Value(account, specs.spec_of(array, array.dtype), 0)
    value.array = array
    value.charge(array.nbytes)
    return value


def _stride(steps_done: int) -> int:
    """How many steps an entry of the history stands for, of which it has the last."""
    return 1 << (max(steps_done - 1, 0) // MAX_HISTORY).bit_length()


class BackgroundJob:
    """Its entry's captures are its count, the history of each scalar, and the step's arguments."""

    def __init__(self, name: str, entry: Registration, account: Account, backend: Backend) -> None:
        assert entry.job
        self.name, self.entry, self.record = name, entry, entry.job
        self.work = Job(account, cancelled=False)
        self.work.has_company = True
        self.has_stopped = threading.Event()
        self._backend = backend
        self._own = entry.captures[: 1 + len(self.record["scalars"])]
        count, *self._histories = [moving.on_host(x.read(), account).array for x in self._own]
        self.steps_done = int(count)
        self._prepared: tuple[list[Spec], Step] | None = None
        self._is_cancelled = False
        self._progress = threading.Lock()

    @classmethod
    def new(
        cls, request: pb.SubmitJobRequest, step: Registration, account: Account, backend: Backend
    ) -> "BackgroundJob":
        inputs = [slot.read().spec for slot in step.captures]
        call = (("function", step.function),)
        outputs = programs.prepare(
            ops.control.call, call, inputs, backend.find(request.device)
        ).outputs
        results = outputs[: len(outputs) - len(step.updated)]
        for index, new in zip(step.updated, outputs[len(results) :], strict=True):
            ops.control.check_same(
                new, inputs[index], "a step must keep a variable's shape and dtype"
            )
        scalars = [i for i, x in enumerate(results) if x.is_known and x.shape == ()][:_MAX_SCALARS]
        arrays = [np.zeros((), np.int64), *(np.empty(0, results[i].dtype) for i in scalars)]
        own = [
            SharedSlot(_value_of(x, account), pb.VariableInfo(key=secrets.token_bytes(16)))
            for x in arrays
        ]
        record = {"id": secrets.token_hex(8), "steps": request.steps, "scalars": scalars, "end": ""}
        record |= {"device": request.device, "description": request.description}
        entry = step._replace(lasting=1, captures=[*own, *step.captures], job=record)
        return cls(request.name, entry, account, backend)

    @property
    def is_active(self) -> bool:
        return not self.record["end"]

    @property
    def failure(self) -> pb.Failure | None:
        return pb.Failure(**self.record["failure"]) if "failure" in self.record else None

    def status(self) -> JobStatus:
        record = self.record
        state = record["end"] or ("running" if self.work.began else "queued")
        counts = {"steps_done": self.steps_done, "steps": record["steps"]}
        return JobStatus(name=self.name, id=record["id"], state=state, **counts)

    def history(self) -> list[Array]:
        """The steps, and then each scalar's values at those."""
        with self._progress:
            done, histories = self.steps_done, self._histories
        stride = _stride(done)
        return [np.minimum(np.arange(stride, done + stride, stride), done), *histories]

    def updated(self) -> list[SharedSlot]:
        entry = self.entry
        return [entry.captures[len(self._own) + index] for index in entry.updated]

    def cancel(self) -> None:
        self._is_cancelled = True
        self.work.cancel()

    def run(self) -> None:
        """If only its work is cancelled, as when the server stops, it has not ended."""
        work = self.work
        jobs.current.set(work)
        try:
            while self.steps_done < self.record["steps"] and not work.check_cancelled():
                self._take_step()
                work.rest_if_due()
        except Exception as error:
            if not work.cancelled:
                self.fail(
                    errors.translate(describe_failure(error, ops.control.call), self._place())
                )
        shared_slots.take_turns(work, ())
        jobs.current.set(None)
        work.task = self._prepared = None
        if self.steps_done == self.record["steps"]:
            self._end("done")
        elif self._is_cancelled and self.is_active:
            self._end("cancelled")
        self.has_stopped.set()

    def _place(self) -> str:
        return f"step {self.steps_done + 1:,} of the job {quote(self.name)}"

    def fail(self, error: Exception) -> None:
        failure = errors.to_failure(error)
        fields = ("kind", "code", "message", "function", "node")
        self._end("failed", failure={name: getattr(failure, name) for name in fields})

    def _end(self, state: str, **more: Any) -> None:
        """It keeps what it has updated, which may have no other holder."""
        record, updated = {**self.record, "end": state, **more}, self.updated()
        captures, positions = [*self._own, *updated], range(len(updated))
        self.entry = self.entry._replace(captures=captures, updated=positions, job=record)
        self.record = record

    def _take_step(self) -> None:
        work, updated = self.work, self.updated()
        shared_slots.take_turns(work, updated)
        work.task = f"{stem_of(self.entry.function.name)}()", time.monotonic()
        operands = [slot.read() for slot in self.entry.captures[len(self._own) :]]
        fetch(operands)
        results = self._step_for(specs_of(operands)).run(work, operands)
        work.end()
        scalars = [moving.on_host(results[i], work.account).array for i in self.record["scalars"]]
        done = self.steps_done + 1
        kept = slice(1, None, 2) if _stride(done) > _stride(done - 1) else slice(None)
        entries = (done - 1) // _stride(done)
        histories = [
            np.concatenate((old[kept][:entries], x[None]))
            for old, x in zip(self._histories, scalars, strict=True)
        ]
        values = [_value_of(x, work.account) for x in (np.array(done, np.int64), *histories)]
        values += results[len(results) - len(updated) :]
        del operands, results
        slots = [*self._own, *updated]
        with shared_slots.accessing(slots):
            for snapshot in work.account.server.snapshots.copy():
                snapshot.before_update(slots)
            if not work.cancelled:
                for slot, value in zip(slots, values, strict=True):
                    slot.value, slot.version = value, slot.version + 1
                with self._progress:
                    self.steps_done, self._histories = done, histories
        if any(slot.is_turn_wanted for slot in updated):
            shared_slots.take_turns(work, ())
            time.sleep(_YIELD_SECONDS)  # else it would have the turns again before anyone woke

    def _step_for(self, inputs: list[Spec]) -> Step:
        if self._prepared is None or self._prepared[0] != inputs:
            call, device = (("function", self.entry.function),), self.record["device"]
            step = programs.prepare(ops.control.call, call, inputs, self._backend.find(device))
            self._prepared = inputs, step
        return self._prepared[1]


class JobTable:
    """A context's jobs, by name."""

    def __init__(self) -> None:
        self._jobs: dict[str, BackgroundJob | Unloaded] = {}
        self._lock = threading.Lock()

    def __contains__(self, name: str) -> bool:
        return name in self._jobs

    def all(self) -> list[BackgroundJob]:
        return [x for x in list(self._jobs.values()) if isinstance(x, BackgroundJob)]

    @property
    def are_active(self) -> bool:
        return any(x.is_active for x in self.all())

    def entries(self) -> dict[str, Registration | Unloaded]:
        found = dict(self._jobs)
        return {name: x if isinstance(x, Unloaded) else x.entry for name, x in found.items()}

    def find(self, name: str, job_id: str = "") -> BackgroundJob:
        job = self._jobs.get(name)
        if job is None:
            raise InvalidKeyError(
                f"no job is named {quote(name)}; there are {quote([*self._jobs])}"
            )
        if isinstance(job, Unloaded):
            raise StorageError(f"the job {quote(name)} was not restored: {job.reason}")
        if job_id not in ("", job.record["id"]):
            raise NotFoundError(f"a later job has taken the name {quote(name)}")
        return job

    def add(self, name: str, job: BackgroundJob | Unloaded) -> None:
        with self._lock:
            old = self._jobs.get(name)
            if isinstance(old, BackgroundJob) and old.is_active:
                raise AlreadyExistsError(
                    f"the job {quote(name)} is {old.status().state}: wait for it, cancel it, or "
                    "choose another name"
                )
            self._jobs[name] = job

    def remove(self, job: BackgroundJob) -> None:
        with self._lock:
            if self._jobs.get(job.name) is job:
                del self._jobs[job.name]

    def cancel_all(self) -> None:
        for job in self.all():
            job.cancel()

    def clear(self) -> None:
        self.cancel_all()
        self._jobs = {}


class Scheduler:
    """Jobs get at most half of the threads, so that clients can always reach them."""

    def __init__(self, threads: Threads, user: User) -> None:
        self.threads, self._user = threads, user
        self._limit = max(user.limits.max_threads // 2, 1)
        self._running: set[BackgroundJob] = set()
        self._waiting: collections.deque[BackgroundJob] = collections.deque()
        self._is_suspended = False
        self._lock = threading.Lock()

    def start(self, job: BackgroundJob) -> None:
        with self._lock:
            self._waiting.append(job)
        self.advance()

    def advance(self) -> None:
        """A cancelled job needs a thread only for a moment, so it goes first."""
        with self._lock:
            for job in list(self._waiting):
                if self._is_suspended:
                    job.work.cancel()
                if job.work.cancelled or len(self._running) < self._limit:
                    self._waiting.remove(job)
                    self._running.add(job)
                    self.threads.submit(Lane(), job.work, functools.partial(self._run, job))
            self._user.running_jobs = len(self._running)

    def _run(self, job: BackgroundJob) -> None:
        try:
            job.run()
        finally:
            with self._lock:
                self._running.remove(job)
            self.advance()
        _log.info("a job has stopped", extra={"user": self._user.name, "job": job.name})

    def suspend(self) -> None:
        """They go on when the server starts again."""
        with self._lock:
            self._is_suspended = True
            for job in self._running:
                job.work.cancel()
        self.advance()
