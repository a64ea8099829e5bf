"""Collects a dataset in a local folder, whole or not at all."""

import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

from ecmr.api import DatasetPart
from ecmr.client import Client
from ecmr.errors import BadRequestError, ConflictError

PARTS_AT_ONCE = 4

_RESULT_FILE = re.compile(r"_SUCCESS|part-\d{5,}(\.\w+)?")


def relative_name(dataset: str) -> str:
    return dataset.rpartition("://")[2].lstrip("/")


def destinations(folder: Path, datasets: Sequence[str]) -> dict[str, Path]:
    """One output goes in the folder itself; several get a subfolder each."""
    if len(datasets) == 1:
        return {datasets[0]: folder}
    if climbing := [name for name in datasets if ".." in name.split("/")]:
        raise BadRequestError(f"the output {climbing[0]} would lie outside {folder}")
    folders = {name: folder / relative_name(name) for name in datasets}
    for one, other in permutations(folders, 2):
        if folders[one].is_relative_to(folders[other]):
            raise BadRequestError(f"the outputs {one} and {other} would overlap in {folder}")
    return folders


def check_destination(folder: Path, *, overwrite: bool) -> None:
    """Only an earlier result is ever overwritten."""
    if not (nearest := _nearest_existing(folder)).is_dir():
        raise ConflictError(f"{nearest} exists and is not a folder")
    entries = sorted(folder.iterdir()) if folder.exists() else []
    if foreign := [e for e in entries if not (_RESULT_FILE.fullmatch(e.name) and e.is_file())]:
        raise ConflictError(
            f"the folder {folder} exists and holds {foreign[0].name}; name a new or empty one"
        )
    if entries and not overwrite:
        raise ConflictError(f"the output folder {folder} exists; give --overwrite to replace it")


def download(client: Client, name: str, folder: Path, *, overwrite: bool = False) -> None:
    check_destination(folder, overwrite=overwrite)
    dataset = client.dataset(name)
    dataset.check_complete()
    with tempfile.TemporaryDirectory(prefix=".ecmr-", dir=_nearest_existing(folder)) as drafts:
        pool = ThreadPoolExecutor(PARTS_AT_ONCE)

        def fetch(part: DatasetPart) -> None:
            with Path(drafts, part.name).open("wb") as file:
                file.writelines(client.read_part(dataset, part))

        try:
            list(pool.map(fetch, dataset.parts))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        folder.mkdir(parents=True, exist_ok=True)
        for old in (folder / "_SUCCESS", *folder.glob("part-*")):
            old.unlink(missing_ok=True)
        for part in dataset.parts:
            Path(drafts, part.name).rename(folder / part.name)
        (folder / "_SUCCESS").touch()


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())
