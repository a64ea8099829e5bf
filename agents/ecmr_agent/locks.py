"""Locks by name."""

import threading
from collections.abc import Hashable
from weakref import WeakValueDictionary


class NamedLocks:
    """Each lock lives as long as some thread holds or awaits it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._guard = threading.Lock()

    def __getitem__(self, name: Hashable) -> threading.Lock:
        with self._guard:
            return self._locks.setdefault(name, threading.Lock())
