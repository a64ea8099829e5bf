"""Runs in HDFS, and the form in which a reduce job reads them.

A run is lines of `key CR value LF`, which Hadoop's text output can write and which is exact, as
neither part can hold a line end. Hadoop's text input cannot read that back, so a reduce job gets
its runs as SequenceFiles. Many small runs then also share one map task.
"""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from ecmr_agent.records.staged import (
    CR,
    LF,
    Offsets,
    as_array,
    decode,
    encode,
    line_starts,
    whole_lines,
)

SEPARATOR = "\r"

_TEXT = b"\x19org.apache.hadoop.io.Text"
_SYNC = hashlib.sha256(b"ecmr").digest()[:16]
# Version 6, two class names, no compression of records or blocks, no metadata.
_HEADER = b"SEQ\x06" + _TEXT + _TEXT + b"\0\0" + b"\0\0\0\0" + _SYNC


def to_staged(run: Iterable[bytes]) -> Iterator[bytes]:
    return (encode(lines, SEPARATOR.encode()) for lines in whole_lines(run))


def from_staged(blocks: Iterable[bytes]) -> Iterator[bytes]:
    return (decode(records, SEPARATOR.encode()) for records in whole_lines(blocks))


def sequence_file(runs: Iterable[bytes]) -> Iterator[bytes]:
    """Has no sync marks, which a record could imitate; so it must be read as one split."""
    yield _HEADER
    yield from map(_records, whole_lines(runs))


def _records(lines: bytes) -> bytes:
    """Each is: its length and its key's as 32-bit numbers, then key and value as `Text`."""
    data = as_array(lines)
    key_ends, ends = np.flatnonzero(data == CR), np.flatnonzero(data == LF)
    key_sizes, value_sizes = key_ends - line_starts(ends), ends - key_ends - 1
    key_widths, value_widths = _widths(key_sizes), _widths(value_sizes)
    key_bytes = key_widths + key_sizes
    record_bytes = key_bytes + value_widths + value_sizes
    stops = np.cumsum(8 + record_bytes)
    starts = stops - record_bytes - 8

    out = np.empty(stops[-1], np.uint8)
    is_text = np.ones(len(out), bool)

    def put(places: Offsets, values: Offsets) -> None:
        out[places] = values & 0xFF
        is_text[places] = False

    for byte in range(4):
        put(starts + 3 - byte, record_bytes >> 8 * byte)
        put(starts + 7 - byte, key_bytes >> 8 * byte)
    for places, sizes, widths in (
        (starts + 8, key_sizes, key_widths),
        (starts + 8 + key_bytes, value_sizes, value_widths),
    ):
        # A size below 128 is its own byte; a larger one follows a byte that tells its width.
        put(places, np.where(widths == 1, sizes, -111 - widths))
        for byte in range(int(widths.max()) - 1):
            wide = widths > byte + 1
            put((places + widths - 1 - byte)[wide], sizes[wide] >> 8 * byte)
    out[is_text] = as_array(lines.translate(None, b"\r\n"))
    return out.tobytes()


def _widths(sizes: Offsets) -> Offsets:
    return 1 + np.searchsorted([1 << 7, 1 << 8, 1 << 16, 1 << 24], sizes, side="right")
