"""Sizes and durations as people read them."""

from __future__ import annotations


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def transfer(done: int, total: int, rate: float) -> str:
    return f"{size(done)} of {size(total)} at {size(rate)}/s"
