"""Keeps coverage maps on several machines in step, by sending only what is new."""

import mmap
from array import array
from collections.abc import Iterable


def places_of(seen: bytes, known: bytes = b"") -> bytes:
    """Returns the blocks that `seen` has and `known` lacks, as uint32."""
    news = int.from_bytes(seen, "little") & ~int.from_bytes(known, "little")
    marks, places = news.to_bytes(len(seen), "little"), array("I")
    place = marks.find(1)
    while place >= 0:
        places.append(place)
        place = marks.find(1, place + 1)
    return places.tobytes()


def mark(maps: Iterable[bytearray | mmap.mmap], places: bytes) -> None:
    for seen in maps:
        for place in array("I", places):
            seen[place] = 1
