"""The `transport` section of the agent's settings, and the choice among transports."""

from pathlib import Path
from typing import Literal

from ecmr.links import Endpoint, Peer
from ecmr.model import Model
from ecmr_agent.storage.base import Storage
from ecmr_agent.storage.local import LocalStorage
from ecmr_agent.transports.base import Courier, Inbox
from ecmr_agent.transports.https import HttpsCourier, PeerConnections


class TransportConfig(Model):
    kind: Literal["https"] = "https"


class Transports:
    """A site receives over the one transport it chose, and sends over each peer's choice."""

    def __init__(
        self, config: TransportConfig, state: Path, storage: Storage, connections: PeerConnections
    ) -> None:
        self._connections = connections
        self.inbox = Inbox(LocalStorage(), str(state / "inbox"))

    def endpoint(self, address: str) -> Endpoint:
        return Endpoint(address=address)

    def open_inbox(self, job_id: str) -> None:
        """Makes `<inbox>/<job>`, such that peers can write below it."""
        self.inbox.storage.make_folder(f"{self.inbox.root}/{job_id}")

    def courier(self, peer: Peer, folder: str) -> Courier:
        return HttpsCourier(self._connections, peer, folder)
