"""A run's measurements, which can be saved and shown again."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from race.peers import PEERS

DELAY_MS = 30


@dataclass
class Figures:
    """Each reading is of one round. It has a workload, system, delay and size, and its seconds."""

    machine: str
    readings: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_quick: bool = False

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Figures":
        return cls(**json.loads(path.read_text(encoding="utf-8")))

    def rounds(
        self, workload: str, system: str, delay: int = 0, size: int = 0, of: str = "seconds"
    ) -> list[float]:
        """A size of 0 is a race. 1 and 10 are runs in new processes, which also give memory."""
        key = workload, system, delay, size
        return [
            x[of]
            for x in self.readings
            if (x["workload"], x["system"], x["delay"], x["size"]) == key and of in x
        ]

    def median(self, *key: Any, of: str = "seconds") -> float | None:
        rounds = self.rounds(*key, of=of)
        return statistics.median(rounds) if rounds else None

    def rate(self, workload: str, system: str, delay: int) -> float | None:
        """Per second, or MB/s for a transfer."""
        seconds = self.median(workload, system, delay)
        if seconds and workload in ("upload", "download"):
            return self.rounds(workload, system, delay, of="input_bytes")[0] / 1e6 / seconds
        return seconds and 1 / seconds

    def fastest_peer(self, workload: str, delay: int, apart: tuple[str, ...] = ()) -> str | None:
        peers = [peer for peer in PEERS if peer not in apart]
        rates = {peer: rate for peer in peers if (rate := self.rate(workload, peer, delay))}
        return max(rates, key=rates.__getitem__, default=None)


def ratios(numerators: list[float], denominators: list[float]) -> list[float]:
    """Round by round, or none if either is missing."""
    return [a / b for a, b in zip(numerators, denominators, strict=False)]
