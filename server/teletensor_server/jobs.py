"""A batch or a plain call, on its way through an attachment's queue."""

from typing import Any

from teletensor_server.memory import Account


class Job:
    def __init__(self, account: Account, cancelled: bool, sequence: int = 0) -> None:
        self.account = account
        self.cancelled = cancelled
        self.sequence = sequence  # a batch's
        self.turns: list[Any] = []  # the variables that only this job may update, for now
