"""The input formats of tables."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, ClassVar

from ecmr.errors import BadRequestError
from ecmr.tables import Table
from ecmr_agent.storage.base import Entry, Storage
from ecmr_agent.storage.formats.base import WHOLE, InputFormat
from ecmr_agent.storage.formats.tables.csv_files import CsvFile
from ecmr_agent.storage.formats.tables.logged_tables import check_have_no_log
from ecmr_agent.storage.lines import LineCutter
from ecmr_agent.storage.splits import check_readable, is_splittable

if TYPE_CHECKING:
    from ecmr_agent.storage.formats.tables.parquet_files import ParquetFile


@dataclass(frozen=True)
class TableFormat(InputFormat):
    """A site that only maps moved splits gets lines, and so needs no pyarrow."""

    table: Table

    heavy_modules: ClassVar[tuple[str, ...]] = (
        f"{__package__}.csv_values",
        f"{__package__}.parquet_files",
    )

    def lines(self, storage: Storage, path: str, start: int, length: int) -> Iterator[bytes]:
        # Hive leaves empty files for buckets without rows.
        if length:
            yield from LineCutter().cut(self._lines(storage, path, start, length))

    @abstractmethod
    def _lines(self, storage: Storage, path: str, start: int, length: int) -> Iterator[bytes]:
        """Yields the split's lines in blocks of any size."""

    def _require_pyarrow(self) -> None:
        if not find_spec("pyarrow"):
            raise BadRequestError(
                f"`format: {self.table.format}` needs pyarrow, which this site's agent lacks; "
                "install the extra ecmr[tables] there"
            )


@dataclass(frozen=True)
class Csv(TableFormat):
    def check(self, storage: Storage, path: str) -> None:
        self._require_pyarrow()
        CsvFile(storage, path, self.table.columns)

    def cuts(self, storage: Storage, file: Entry, split_size: int) -> Sequence[int] | None:
        check_readable(file.name)
        return None if is_splittable(file.name) else WHOLE

    def _lines(self, storage: Storage, path: str, start: int, length: int) -> Iterator[bytes]:
        from ecmr_agent.storage.formats.tables.csv_values import csv_lines

        return csv_lines(CsvFile(storage, path, self.table.columns), start, length)


@dataclass(frozen=True)
class Parquet(TableFormat):
    def check(self, storage: Storage, path: str) -> None:
        self._open(storage, path)

    def check_folders(self, storage: Storage, paths: Iterable[str]) -> None:
        check_have_no_log(storage, paths)

    def cuts(self, storage: Storage, file: Entry, split_size: int) -> Sequence[int]:
        return WHOLE if file.size <= split_size else self._open(storage, file.path).cuts(split_size)

    def _lines(self, storage: Storage, path: str, start: int, length: int) -> Iterator[bytes]:
        return self._open(storage, path).lines(start, length)

    def _open(self, storage: Storage, path: str) -> "ParquetFile":
        self._require_pyarrow()
        from ecmr_agent.storage.formats.tables.parquet_files import ParquetFile

        return ParquetFile(storage, path, self.table)


def table_format(table: Table) -> TableFormat:
    return Csv(table) if table.format == "csv" else Parquet(table)
