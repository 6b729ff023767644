"""Which elements a sliding window reads. Padding is never stored, so any amount costs nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from teletensor_protocol.sliding import Slide


class Tap(NamedTuple):
    """One place in the window: the positions at which it is inside the image, and what it reads."""

    number: int
    positions: slice
    elements: slice


def taps_inside(slide: Slide) -> Iterator[Tap]:
    """In order, without the taps that only ever read padding."""
    size, taps, stride, dilation, before, positions = slide
    number = 0
    while number < taps:
        offset = number * dilation - before
        first = max(0, -(offset // stride))
        last = min(positions - 1, (size - 1 - offset) // stride)
        if last < 0:
            return
        if first > last:  # go on to the tap with which position `last` enters the image
            number = max(number + 1, -((last * stride - before) // dilation))
            continue
        elements = slice(first * stride + offset, last * stride + offset + 1, stride)
        yield Tap(number, slice(first, last + 1), elements)
        number += 1


def part(slide: Slide, positions: slice) -> Slide:
    """The same slide over some of its positions, which it numbers from 0."""
    before = slide.before - positions.start * slide.stride
    return slide._replace(before=before, positions=positions.stop - positions.start)


def blocks(count: int, size: int) -> list[slice]:
    """Cuts `range(count)` into runs of `size`, or of 1 if that is 0."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
