"""The Call and ListFunctions RPCs, which name a context and need no attachment."""

import functools
from collections.abc import Awaitable, Callable

from teletensor_protocol.errors import NotFoundError, UnavailableError, quote
from teletensor_protocol.v1.calling_pb2 import CallRequest, ListFunctionsRequest
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.invoking import callees, inline, outlines, running
from teletensor_server.contexts.invoking.dispatcher import Send
from teletensor_server.runtime.jobs import Job
from teletensor_server.worker.hosting import Host
from teletensor_server.worker.rpc import Rpc


def _context(host: Host, name: str) -> Context:
    if host.is_draining:
        raise UnavailableError("the server is shutting down")
    if context := host.registry.contexts.get(name):
        return context
    if host.state is not None and name:
        host.state.check_readable(name)
    yours = quote(list(host.registry.contexts))
    raise NotFoundError(f"no context of yours is named {quote(name)}; there are {yours}")


def begin(host: Host, serialized: bytes) -> bytes | Callable[[Send], Awaitable[None]]:
    """The response, if the call could run at once. Or else the rest of the work."""
    if (
        not host.is_draining
        and (done := inline.run(host.registry.contexts, serialized)) is not None
    ):
        return done
    request = CallRequest.FromString(serialized)
    context = _context(host, request.context)
    work = functools.partial(running.run, context, request, outlines.of(request, serialized))
    return functools.partial(host.registry.dispatcher.run, context, work, len(serialized))


async def call(rpc: Rpc) -> None:
    outcome = begin(rpc.host, await rpc.request())
    await (rpc.write(outcome) if isinstance(outcome, bytes) else outcome(rpc.write))


async def list_functions(rpc: Rpc) -> None:
    serialized = await rpc.request()
    context = _context(rpc.host, ListFunctionsRequest.FromString(serialized).context)

    def work(job: Job) -> bytes:
        response = callees.signatures(context).SerializeToString()
        context.user.check_replies(len(response))
        return response

    await rpc.host.registry.dispatcher.run(context, work, len(serialized), rpc.write)
