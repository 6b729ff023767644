"""Sizes, times, counts and switches, as settings spell them and as people read them."""

import argparse
import re

_NUMBER = r"(\d{1,20}(?:\.\d+)?)"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def size(text: str) -> int:
    match = re.fullmatch(rf"{_NUMBER} ?(?:([KMGT])(i?))?B?", text, re.IGNORECASE | re.ASCII)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 512MB or 4GiB")
    number, prefix, binary = match.groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    total = int(float(number) * (1024 if binary else 1000) ** power)
    if total >= 2**62:  # sizes, and their doubles, travel as 64-bit numbers
        raise argparse.ArgumentTypeError(f"{text!r} is too large a size")
    return total


def duration(text: str) -> float:
    match = re.fullmatch(rf"{_NUMBER} ?([smhd]?)", text, re.ASCII)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 30s, 5m, 12h or 7d")
    return float(match[1]) * _SECONDS[match[2] or "s"]


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,17}", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def switch(text: str) -> bool:
    is_on = text.lower() in ("true", "1", "yes", "on")
    if not is_on and text.lower() not in ("false", "0", "no", "off"):
        raise argparse.ArgumentTypeError(f"{text!r} is not true or false")
    return is_on


def show_duration(seconds: float) -> str:
    unit = next((unit for unit, length in _SECONDS.items() if seconds >= 2 * length), "s")
    return f"{seconds / _SECONDS[unit]:.0f}{unit}" if seconds >= 10 else f"{seconds:.1f}s"
