"""Tells a client which ops the packs have added."""

import asyncio

from teletensor_protocol.v1 import packs_pb2
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.packs.registry import INSTALLED
from teletensor_server.worker.rpc import Rpc


async def list_ops(rpc: Rpc, request: pb.Empty) -> packs_pb2.PackOps:
    return await asyncio.to_thread(INSTALLED.listing)
