"""The GetJobs and CancelJob RPCs, which do not wait for the caller's queue."""

import asyncio
import time
from collections.abc import Callable

from teletensor_protocol import tensors
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.worker.rpc import Rpc

_POLL_SECONDS = 0.005
_MAX_WAIT_SECONDS = 1


async def get_jobs(rpc: Rpc, request: pb.JobRequest) -> pb.Jobs:
    table = rpc.attachment(request.attachment).context.jobs
    if not request.name:
        return pb.Jobs(jobs=[x.status() for x in table.all()])
    job = table.find(request.name, request.id)
    deadline = time.monotonic() + min(_MAX_WAIT_SECONDS, request.wait_seconds)
    await _until(lambda: not job.is_active or time.monotonic() >= deadline)
    found = pb.Jobs(jobs=[job.status()], failure=job.failure, scalars=job.record["scalars"])
    if request.with_history or job.failure:
        found.description = job.record["description"]
    for array in job.history() if request.with_history else ():
        tensors.write(found.history.add(), array, array.dtype)
    return found


async def cancel_job(rpc: Rpc, request: pb.JobRequest) -> pb.Empty:
    table = rpc.attachment(request.attachment).context.jobs
    job = table.find(request.name, request.id)
    job.cancel()
    rpc.host.registry.scheduler.advance()
    await _until(lambda: not job.is_active or job.has_stopped.is_set())
    if request.delete:
        table.remove(job)
    return pb.Empty()


async def _until(holds: Callable[[], bool]) -> None:
    while not holds():
        await asyncio.sleep(_POLL_SECONDS)
