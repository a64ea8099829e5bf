"""Files that jobs ship to their sites, kept by hash."""

import asyncio
import hashlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from ecmr.errors import StorageError


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._drafts = folder / "drafts"
        shutil.rmtree(self._drafts, ignore_errors=True)
        self._drafts.mkdir(parents=True)

    def path(self, sha256: str) -> Path:
        return self._folder / sha256

    def has(self, sha256: str) -> bool:
        return self.path(sha256).exists()

    async def add(self, blocks: AsyncIterator[bytes]) -> str:
        digest = hashlib.sha256()
        try:
            with tempfile.NamedTemporaryFile(dir=self._drafts) as draft:
                async for block in blocks:
                    digest.update(block)
                    draft.write(block)
                draft.flush()
                await asyncio.to_thread(os.fsync, draft.fileno())
                if not self.has(sha256 := digest.hexdigest()):
                    os.link(draft.name, self.path(sha256))
        except OSError as error:
            raise StorageError(f"the controller cannot store the file: {error.strerror}") from error
        return sha256
