"""Puts records in order with the system's `sort`, in bounded memory."""

import os
import subprocess
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ecmr.errors import StorageError
from ecmr.model import KIB
from ecmr.streaming.settings import StreamingSettings
from ecmr_agent.engines.embedded.comparator import add_ranks, drop_ranks
from ecmr_agent.engines.embedded.environment import search_path
from ecmr_agent.engines.embedded.processes import ProcessGroup
from ecmr_agent.engines.embedded.runs import SORTED, read_records, total_bytes, write_blocks
from ecmr_agent.stop import Stop

# Below this, starting one more process to check the order costs more than sorting.
_SMALL_BYTES = 128 * KIB


@dataclass(frozen=True)
class Sorter:
    group: ProcessGroup
    folder: Path
    memory: int
    stop: Stop

    def for_program(self, runs: Sequence[Path], settings: StreamingSettings) -> Path:
        """The records in the order in which the job's combiner and reducer expect them."""
        if not settings.sort_ranges:
            return self.by_key(runs)
        blocks = (block for run in runs for block in read_records(run, self.stop))
        ranked = write_blocks(self._new(), (add_ranks(block, settings) for block in blocks))
        ranked = self.sort_in_place(ranked)
        ordered = write_blocks(self._new(), map(drop_ranks, read_records(ranked, self.stop)))
        ranked.unlink()
        return ordered

    def by_key(self, runs: Sequence[Path]) -> Path:
        """A file with the keys in byte order, which may be the one run that was given."""
        runs = [run for run in runs if run.stat().st_size]
        if not runs:
            return write_blocks(self._new(SORTED), [])
        known = all(run.name.endswith(SORTED) for run in runs)
        if not known and total_bytes(runs) <= _SMALL_BYTES:
            return self._sort(runs)
        # A merge keeps each run's order, so one check of its result is a check of them all.
        merged = runs[0] if len(runs) == 1 else self._sort(runs, "-m")
        if known or self._run(["-C", "-s", "-t", "\t", "-k1,1", str(merged)], accept=(0, 1)) == 0:
            return merged
        return self._sort(runs) if len(runs) == 1 else self.sort_in_place(merged)

    def sort_in_place(self, records: Path) -> Path:
        """The given file is gone afterwards."""
        ordered = self._sort([records])
        records.unlink()
        return ordered

    def _sort(self, files: Sequence[Path], *options: str) -> Path:
        output = self._new(SORTED)
        self._run(
            [
                *options,
                *("--files0-from=-", "--parallel=1", "--batch-size=64"),
                *("-S", f"{self.memory // KIB}K", "-T", str(self.folder), "-o", str(output)),
            ],
            b"".join(os.fsencode(file) + b"\0" for file in files),
        )
        return output

    def _run(self, arguments: list[str], stdin: bytes = b"", accept: Sequence[int] = (0,)) -> int:
        env = {"PATH": search_path(), "LC_ALL": "C"}
        streams = (subprocess.PIPE, subprocess.DEVNULL, subprocess.PIPE)
        process = self.group.start(["sort", *arguments], self.folder, env, streams)
        if self.stop.requested:  # It came before the process was there to be killed.
            self.group.kill()
        _, complaint = process.communicate(stdin)
        self.stop.check()
        if process.returncode not in accept:
            reason = complaint.decode(errors="replace").strip() or f"status {process.returncode}"
            raise StorageError(f"sorting failed: {reason}")
        return process.returncode

    def _new(self, suffix: str = "") -> Path:
        return self.folder / (uuid.uuid4().hex + suffix)
