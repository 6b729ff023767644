"""How fast one direction of a link has lately been, going by the chunks that crossed it."""

from teletensor_connect.flow_control import WINDOW_BYTES
from teletensor_protocol.v1 import service_pb2 as pb

# Just above gigabit Ethernet. Beyond it the two machines set the pace, and a codec adds to that.
_FAST_BYTES_PER_SECOND = 150e6
_MIN_SECONDS = 0.05  # a shorter wait may only be the scheduler's
_MAX_SECONDS = 2.0
_FORGETTING = 0.25


class LinkSpeed:
    """It needs no lock: a race can only lose a measurement."""

    def __init__(self, nbytes: float = 0, seconds: float = 0) -> None:
        self._nbytes, self._seconds = nbytes, seconds

    @classmethod
    def from_message(cls, message: pb.LinkSpeed) -> "LinkSpeed":
        return cls(message.bytes, message.microseconds / 1e6)

    def to_message(self) -> pb.LinkSpeed:
        return pb.LinkSpeed(bytes=int(self._nbytes), microseconds=int(self._seconds * 1e6))

    @property
    def pace(self) -> float:
        """Seconds for a byte."""
        return self._seconds / max(self._nbytes, 1)

    @property
    def is_slow(self) -> bool:
        return self._seconds > _MIN_SECONDS and self.pace * _FAST_BYTES_PER_SECOND > 1

    def note(self, nbytes: int, seconds: float, codec_seconds: float = 0) -> None:
        """Bytes on the wire, and their time. If they were compressed, the codec's part of it."""
        if codec_seconds:
            # The link may have been idle, so this cannot show it to be slower. Time in the codec
            # wears the verdict down, until plain chunks confirm it: it may rest on one stall.
            seconds = min(seconds, nbytes * self.pace) - _FORGETTING * codec_seconds
        total, seconds = self._nbytes + nbytes, max(self._seconds + seconds, 0)
        excess = max(1, total / WINDOW_BYTES, seconds / _MAX_SECONDS)
        self._nbytes, self._seconds = total / excess, seconds / excess
