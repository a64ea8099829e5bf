"""All sites' files as the one file system that a Hadoop client expects."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from ecmr import api, globs
from ecmr.client import Client
from ecmr.errors import ConflictError, NotFoundError
from ecmr.exports import LEVELS
from ecmr.site_files import Depth, SiteFile


class NoSuchFileError(NotFoundError):
    """mrjob and Luigi know an absent path by Hadoop's wording."""

    def __init__(self, path: str) -> None:
        super().__init__(f"`{path}': No such file or directory")


@dataclass(frozen=True)
class Item:
    """All that lies under one path: a file or a folder at each of some sites."""

    path: str
    copies: list[SiteFile]

    @property
    def is_folder(self) -> bool:
        return any(copy.is_folder for copy in self.copies)

    @property
    def size(self) -> int:
        return sum(copy.size for copy in self.copies if not copy.is_folder)

    @property
    def dataset(self) -> str | None:
        return next((copy.dataset for copy in self.copies if copy.dataset), None)

    @property
    def is_dataset(self) -> bool:
        return any(copy.is_dataset for copy in self.copies)


def qualified(path: str) -> str:
    """To a Hadoop client, `/p` is `hdfs:///p`. A relative path starts at the first data root."""
    return f"hdfs:///{path.lstrip('/')}" if path.startswith("/") else path


@dataclass(frozen=True)
class Namespace:
    client: Client
    chosen_sites: list[str]

    @cached_property
    def sites(self) -> list[str]:
        """The sites that take part. New files go to the first that takes them."""
        joined = [site for site in self.client.sites() if site.runs_jobs]
        return self.chosen_sites or [site.name for site in sorted(joined, key=_least_strict_first)]

    def find(self, pattern: str, depth: Depth = "self", *, whole: bool = True) -> list[Item]:
        """Returns the items in order. With `whole`, it refuses to show half of a dataset."""
        try:
            files = self.client.ls(qualified(pattern), depth=depth)
        except NotFoundError:
            raise NoSuchFileError(pattern) from None
        for file in files:
            if whole and file.incomplete and (depth == "self" or not file.is_dataset):
                raise ConflictError(
                    f"a site lacks its share of the dataset {file.dataset}; unless a job is "
                    "publishing it just now, remove it or write it again"
                )
        scheme = "hdfs://" if pattern.startswith("/") else ""
        by_path = groupby(files, lambda file: file.path)
        return [Item(path.removeprefix(scheme), list(copies)) for path, copies in by_path]

    def at(self, path: str) -> Item | None:
        """Returns what bears exactly this name."""
        try:
            return self.find(globs.escape(path))[0]
        except NoSuchFileError:
            return None

    def files_below(self, item: Item, *, whole: bool = True) -> list[Item]:
        if not item.is_folder:
            return [item]
        below = self.find(globs.escape(item.path), "tree", whole=whole)
        return [one for one in below if not one.is_folder]

    def read(self, item: Item) -> Iterator[bytes]:
        """A name that several sites have is their files end to end, as a job reads them all."""
        for copy in item.copies:
            if copy.size:
                yield from self.client.read_file(globs.escape(copy.path), copy.site)


def _least_strict_first(site: api.Site) -> tuple[bool, int, str]:
    level = re.match(r"\w+", site.export or "")
    rank = LEVELS.index(level[0]) if level and level[0] in LEVELS else 0
    return not site.online, -rank, site.name
