"""The torch back end: a `device` that runs the standard kernels on torch's `library`."""

import torch

from teletensor_server.backends.device import Device
from teletensor_server.backends.on_torch.device import TorchDevice


def start(cpu_count: int, *, allows_tf32: bool) -> list[Device]:
    precision = "tf32" if allows_tf32 else "ieee"
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = precision
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    gpus = [TorchDevice(f"gpu:{i}", f"cuda:{i}") for i in range(torch.cuda.device_count())]
    return [*gpus, *(TorchDevice(f"cpu:{i}", "cpu") for i in range(cpu_count))]
