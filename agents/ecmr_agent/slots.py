"""Shares something scarce, such as an engine's slots, among the steps that run at once."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from ecmr_agent.stop import Stop


class Slots:
    """First come, first served."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._free = count
        self._waiting: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def hold(self, stop: Stop) -> Iterator[None]:
        turn = threading.Event()
        with self._lock:
            self._waiting.append(turn)
            self._hand_out()
        try:
            with stop.calling(turn.set):
                turn.wait()
            stop.check()
            yield
        finally:
            with self._lock:
                if turn in self._waiting:
                    self._waiting.remove(turn)
                else:
                    self._free += 1
                    self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            self._free -= 1
            self._waiting.popleft().set()
