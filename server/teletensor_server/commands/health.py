"""Ask a server's gRPC health service, and exit with 0 only if it is serving. Needs no token."""

import argparse

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from teletensor_server.commands import _remote

EPILOG = """
examples:
  teletensor health
  teletensor health --config /etc/teletensor.toml --timeout 2s
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    _remote.add_flags(parser)


def run(args: argparse.Namespace) -> None:
    request = HealthCheckRequest(service=_remote.SERVICE)
    with _remote.connect(args) as server:
        reply = server.call("Check", request, HealthCheckResponse, "grpc.health.v1.Health")
    if reply.status != HealthCheckResponse.SERVING:
        raise ValueError(f"the server at {server.address} is NOT_SERVING")
    print("SERVING")
