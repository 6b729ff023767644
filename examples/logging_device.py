"""A custom device that prints each op, and leaves the work to one of the server's devices."""

from typing import Any

import teletensor as tt


class LoggingDevice:
    """What it keeps for an array, its payload, is a handle on the device below."""

    def __init__(self, below: str) -> None:
        self.below = below

    def copy_on(self, x: tt.TensorHandle) -> tt.TensorHandle:
        print(f"copy on   {x.dtype}{list(x.shape)} from {x.device}")
        return x.to_device(self.below)

    def copy_off(self, payload: tt.TensorHandle, device: str) -> tt.TensorHandle:
        print(f"copy off  {payload.dtype}{list(payload.shape)} to {device}")
        return payload.to_device(device)

    def execute(self, op: Any, inputs: list[Any]) -> list[tt.TensorHandle]:
        results = ", ".join(f"{y.dtype}{list(y.shape)}" for y in op.outputs)
        print(f"execute   {op.name} -> {results}")
        return op.run(inputs, self.below)

    def delete(self) -> None:
        print("delete")


def main() -> None:
    with tt.connect() as ctx:
        name = "/job:localhost/replica:0/task:0/device:LOGGING:0"
        logging = ctx.register_device(name, LoggingDevice(ctx.devices()[0]))
        x = tt.asarray([[1.0, 2.0], [3.0, 4.0]]).to_device(logging)
        gradient = tt.grad(lambda y: (y @ y).sum())(x)
        print(gradient.resolve())


if __name__ == "__main__":
    main()
