"""Holds a site's shelves within their limits, and deletes the files that they no longer name.

Nothing here is synced to disk. Whatever a crash damages fails its digest, and is made again.
"""

import logging
import math
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ecmr.errors import EcmrError
from ecmr.exports import ExportRules
from ecmr_agent.kept.consent import Consent
from ecmr_agent.kept.input_states import InputState, input_state, worst
from ecmr_agent.kept.shelf import Shelf
from ecmr_agent.kept.sightings import Sightings
from ecmr_agent.stop import Stop
from ecmr_agent.storage.base import Storage, entries_if_any
from ecmr_agent.storage.local import LocalStorage
from ecmr_agent.storage.roots import Roots

log = logging.getLogger(__name__)

TEND_EVERY_S = 0.5
TRY_AGAIN_S = 60
CHECK_INPUTS_EVERY_S = 3600

_INDEX = "index"


class KeptStore:
    """Safe to call from many threads."""

    def __init__(
        self, state: Path, site: str, roots: Roots, rules: ExportRules, quota: int, max_age_s: float
    ) -> None:
        self._folder, self._workspaces = state / "kept", state / "jobs"
        self._site, self._roots, self._quota, self._max_age_s = site, roots, quota, max_age_s
        self.sightings = Sightings(state / "sightings", max_age_s)
        self._lock, self._sweeping = threading.RLock(), threading.Lock()
        self._shelves: dict[str, Shelf] = {}
        self._totals: dict[str, tuple[int, float]] = {}
        """Each shelf's size, and the earliest last use of its entries."""
        self._unswept: dict[str, float] = {}
        """When to sweep each shelf that has changed."""
        self._consents: Mapping[str, str] | None = None
        for folder in self._folder.glob("*"):
            try:
                self._note(Shelf.decode((folder / _INDEX).read_bytes()))
            except (OSError, ValueError):
                log.warning("the kept data in %s is damaged, and is deleted", folder)
                LocalStorage().delete(str(folder))
        self._consent = Consent(state / "consent.json", rules)
        if not self._consent.covers_rules:
            self._empty(lambda shelf: True)
        self._consent.save(anew=not self._consent.covers_rules)

    @property
    def consent(self) -> str:
        return self._consent.token

    def learn_consents(self, consents: Mapping[str, str]) -> None:
        self._consents = consents

    def consents_of(self, sites: list[str]) -> dict[str, str]:
        known = {**(self._consents or {}), self._site: self.consent}
        return {site: known.get(site, "") for site in sites}

    def find(self, key: str) -> Shelf | None:
        """Returns the shelf, without what is past its limits. Use it only within `changing`."""
        with self._lock:
            shelf = next((one for one in self._shelves.values() if one.key == key), None)
            if shelf:
                self._expire(shelf)
            return shelf

    def open(
        self,
        key: str,
        owner: str,
        storage_root: str,
        job: str,
        consents: Mapping[str, str],
        *,
        lasting: bool,
    ) -> Shelf:
        """Returns the shelf, new if need be. The job may write in it until its workspace goes."""
        with self._lock:
            shelf = self.find(key) or Shelf(
                name=uuid.uuid4().hex,
                key=key,
                owner=owner,
                storage_root=storage_root,
                is_lasting=lasting,
            )
            if job not in shelf.pins or not consents.items() <= shelf.consents.items():
                with self.changing(shelf):
                    if shelf.is_withdrawn({**shelf.consents, **consents}):
                        shelf.entries = {}
                    shelf.consents = {**shelf.consents, **consents}
                    if job not in shelf.pins:
                        shelf.pins[job] = set()
                        shelf.pass_over(entry for entry in shelf.entries.values() if entry.slot)
            return shelf

    @contextmanager
    def changing(self, shelf: Shelf, *, save: bool = True) -> Iterator[None]:
        with self._lock:
            yield
            if save and (shelf.pins or shelf.name in self._shelves):
                self._note(shelf)
                LocalStorage().write(str(self._folder / shelf.name / _INDEX), [shelf.encode()])

    def folders(self, shelf: Shelf, entry: str) -> tuple[Path, str]:
        """Returns an entry's folder on the agent's disk, and its folder in storage."""
        return self._folder / shelf.name / entry, f"{shelf.storage_root}/{shelf.name}/{entry}"

    def folders_of(self, job: str) -> list[tuple[Storage, str]]:
        """Returns the folders in which a running job has written."""
        return [
            (storage, f"{folder}/{name}")
            for shelf in self._all()
            if job in shelf.pins
            for storage, folder in self._places(shelf)
            for name in _names(storage, folder)
            if name.startswith(f"{job}.")
        ]

    def bytes_by_user(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        with self._lock:
            for shelf in self._shelves.values():
                sizes[shelf.owner] += self._totals[shelf.name][0] * shelf.is_lasting
        return sizes

    def free(self, user: str | None, size: float) -> None:
        """Drops this much of a user's data, or of anyone's, the least recently used first."""
        with self._lock:
            shelves = [s for s in self._shelves.values() if user in (None, s.owner)]
            held = [(s, entry) for s in shelves if s.is_lasting for entry in s.entries.values()]
            changed = {}
            # A total is made again without reading input, so it goes before its parts.
            for shelf, entry in sorted(held, key=lambda e: (not e[1].is_total, e[1].used_at)):
                if size <= 0:
                    break
                size -= entry.size
                changed[shelf.name] = shelf
                shelf.drop([entry])
            for shelf in changed.values():
                with self.changing(shelf):
                    pass

    def keep_to_quota(self) -> None:
        with self._lock:
            if (excess := self.bytes_by_user().total() - self._quota) > 0:
                self.free(None, excess)

    def forget(self, user: str) -> None:
        """Deletes all that is kept for the user, but for what a running job still reads."""
        self.tend()
        self.free(user, math.inf)
        for shelf in [one for one in self._all() if one.owner == user]:
            self._sweep(shelf)

    def drop_inputs(self, shelf: Shelf, states: Mapping[str, InputState]) -> None:
        """Drops the entries, by their names, whose input has changed or is denied to the user."""
        if lost := {name for name, state in states.items() if state != "unchanged"}:
            with self.changing(shelf):
                shelf.drop(entry for entry in shelf.entries.values() if entry.name in lost)
        if "denied" in states.values():
            with self._lock:
                self._consent.save(anew=True)

    def tend_forever(self) -> None:
        check_at, forever = 0.0, Stop()
        while True:
            try:
                self.tend()
                if time.monotonic() >= check_at:
                    check_at = time.monotonic() + CHECK_INPUTS_EVERY_S
                    self.check_inputs()
                    self.sightings.evict()
            except (EcmrError, OSError) as error:
                log.warning("cannot tend the kept data yet: %s", error)
                forever.pause(TRY_AGAIN_S)
            forever.pause(TEND_EVERY_S)

    def tend(self) -> None:
        """Lets go of what ended jobs have pinned, applies the limits, and deletes files."""
        with self._lock:
            for shelf in self._all():
                for job in [job for job in shelf.pins if not (self._workspaces / job).exists()]:
                    with self.changing(shelf):
                        shelf.end(job)
                self._expire(shelf)
            self.keep_to_quota()
        for shelf in self._all():
            if self._unswept.get(shelf.name, math.inf) <= time.monotonic():
                try:
                    self._sweep(shelf)
                except (EcmrError, OSError) as error:
                    # As when its user has lost access, which must not hold up the others.
                    log.warning("cannot delete kept data of %s yet: %s", shelf.owner, error)
                    self._unswept[shelf.name] = time.monotonic() + TRY_AGAIN_S

    def check_inputs(self) -> None:
        for shelf in self._all():
            with self._lock:
                entries = list(shelf.entries.values())
            roots, files = self._roots.for_user(shelf.owner), {f for e in entries for f in e.files}
            try:
                found = {file: input_state(roots, file) for file in files}
            except (EcmrError, OSError) as error:
                log.warning("cannot check the input of kept data: %s", error)
                continue
            self.drop_inputs(shelf, {e.name: worst(found[f] for f in e.files) for e in entries})

    def _all(self) -> list[Shelf]:
        with self._lock:
            return list(self._shelves.values())

    def _places(self, shelf: Shelf) -> list[tuple[Storage, str]]:
        return [
            (LocalStorage(), str(self._folder / shelf.name)),
            (self._roots.storage.for_user(shelf.owner), f"{shelf.storage_root}/{shelf.name}"),
        ]

    def _note(self, shelf: Shelf) -> None:
        entries = shelf.entries.values()
        earliest = min((entry.used_at for entry in entries), default=math.inf)
        self._shelves[shelf.name], self._unswept[shelf.name] = shelf, 0
        self._totals[shelf.name] = sum(entry.size for entry in entries), earliest

    def _empty(self, is_chosen: Callable[[Shelf], bool]) -> None:
        for shelf in filter(is_chosen, self._all()):
            with self.changing(shelf):
                # A running job may add more under the same consents.
                shelf.entries, shelf.consents = {}, shelf.consents if shelf.pins else {}

    def _expire(self, shelf: Shelf) -> None:
        consents = {**(self._consents or shelf.consents), self._site: self.consent}
        if shelf.entries and shelf.is_withdrawn(consents):
            self._empty(lambda other: other is shelf)
        limit = time.time() - self._max_age_s
        if shelf.is_lasting and self._totals[shelf.name][1] < limit:
            with self.changing(shelf):
                shelf.drop(entry for entry in shelf.entries.values() if entry.used_at < limit)

    def _sweep(self, shelf: Shelf) -> None:
        """Lists before it asks what is needed, so that it never sees what a new job writes."""
        storage, local = self._roots.storage.for_user(shelf.owner), self._folder / shelf.name
        with self._sweeping:
            with self._lock:
                if shelf.name not in self._shelves:
                    return
                self._unswept.pop(shelf.name, None)
                if not (shelf.entries or shelf.pins):
                    shelf.key = ""
            for own, folder in self._places(shelf):
                names = [name for name in _names(own, folder) if _is_entry(name)]
                with self._lock:
                    unneeded = shelf.unneeded(names)
                for name in unneeded:
                    own.delete(f"{folder}/{name}")
            # Folders whose index was lost are found only here.
            for name in _names(storage, shelf.storage_root):
                if name not in self._shelves or (name == shelf.name and not shelf.key):
                    storage.delete(f"{shelf.storage_root}/{name}")
            if not shelf.key:
                with self._lock:
                    LocalStorage().delete(str(local))
                    for known in (self._shelves, self._totals, self._unswept):
                        known.pop(shelf.name, None)


def _names(storage: Storage, folder: str) -> list[str]:
    return [entry.name for entry in entries_if_any(storage, folder)]


def _is_entry(name: str) -> bool:
    return name != _INDEX and not name.startswith(".")
