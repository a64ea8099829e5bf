"""Sends each row to the cells of the hypercube in which it may have partners."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ecmr.joins import Axis, Hypercube
from ecmr_agent.joins.rows import GOLDEN_RATIO, Rows
from ecmr_agent.keys.tags import fingerprints_of


def rows_by_cell(
    cube: Hypercube, home: str, source: int, rows: Rows, first_row: int
) -> Iterator[tuple[str, bytes]]:
    """Each cell's site, and its rows. `first_row` counts the rows before these in their file."""
    places = dict(zip(cube.sites, np.ndindex(cube.shape), strict=True))
    slices = {}
    for number, axis in enumerate(cube.axes):
        if source in axis.key and axis.stay and home in places:
            slices[number] = np.full(len(rows), places[home][number])
        elif source in axis.key:
            slices[number] = _slices(axis, source, rows, first_row)
    for site, place in places.items():
        chosen = np.ones(len(rows), bool)
        for number, taken in slices.items():
            chosen &= taken == place[number]
        if chosen.any():
            yield site, rows.take(chosen)


def _slices(axis: Axis, source: int, rows: Rows, first_row: int) -> NDArray[np.intp]:
    if columns := axis.key[source]:
        hashes = rows.hashes(columns)
    else:
        # Even for any number of equal rows, which a hash of the row would keep together.
        hashes = np.arange(first_row, first_row + len(rows), dtype=np.uint64) * GOLDEN_RATIO
    ends = np.cumsum(axis.shares)
    bounds = (ends[:-1] / ends[-1] * 2**32).astype(np.uint64)
    return np.searchsorted(bounds, fingerprints_of(hashes, 32), "right")
