"""YARN's REST interfaces: the ResourceManager's applications and the NodeManagers' logs."""

import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import httpx

from ecmr.errors import EcmrError, ForbiddenError, UnavailableError
from ecmr_agent.engines.hadoop.account import Account
from ecmr_agent.stop import Stop
from ecmr_agent.storage.hdfs.settings import HdfsSettings

REPLY_SECONDS = 10
RETRY_PAUSE_SECONDS = 0.5
WAITING_STATES = ("NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED")
LIVE_STATES = (*WAITING_STATES, "RUNNING")


@dataclass(frozen=True)
class Application:
    id: str
    state: str
    final_status: str
    progress: float
    queue: str
    diagnostics: str
    placed: bool
    """Its application master has been given a container."""

    @classmethod
    def of(cls, report: dict[str, Any]) -> Self:
        return cls(
            id=report["id"],
            state=report["state"],
            final_status=report["finalStatus"],
            progress=report["progress"] / 100,
            queue=report["queue"],
            diagnostics=report.get("diagnostics") or "",
            placed=bool(report.get("amHostHttpAddress")),
        )

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES


class Yarn:
    def __init__(self, addresses: Sequence[str], access: HdfsSettings, patience: float) -> None:
        self._addresses = [httpx.URL(address) for address in addresses]
        self._active = 0
        self._patience = patience
        self._transport = httpx.HTTPTransport(ssl.create_default_context(cafile=access.ca_file))
        self._kerberos = None
        if access.kerberos:
            from ecmr_agent.storage.hdfs.kerberos import Kerberos

            self._kerberos = Kerberos(access.kerberos)

    def metrics(self, account: Account, stop: Stop) -> dict[str, int]:
        metrics: dict[str, int] = self._call(account, stop, "GET", "metrics")["clusterMetrics"]
        return metrics

    def tagged(self, account: Account, tag: str, stop: Stop) -> list[Application]:
        """Oldest first. Anybody can set any tag, so only this user's applications count."""
        query = {"applicationTags": tag, "user": account.name}
        found = self._call(account, stop, "GET", "apps", query)["apps"] or {}
        reports = sorted(found.get("app") or [], key=lambda report: report["startedTime"])
        return [Application.of(report) for report in reports]

    def application(self, account: Account, id: str, stop: Stop) -> Application:
        if (answer := self._call(account, stop, "GET", f"apps/{id}")) is None:
            raise UnavailableError(f"the YARN ResourceManager restarted and has forgotten {id}")
        return Application.of(answer["app"])

    def kill_tagged(self, account: Account, tag: str) -> None:
        """Returns when they have ended."""
        stop, deadline = Stop(), time.monotonic() + self._patience
        while live := [app.id for app in self.tagged(account, tag, stop) if app.is_live]:
            if time.monotonic() > deadline:
                raise UnavailableError(f"YARN has not ended {', '.join(live)} yet")
            for id in live:
                self._call(account, stop, "PUT", f"apps/{id}/state", body={"state": "KILLED"})
            stop.pause(0.1)

    def stderr(self, account: Account, node: str, container: str, size: int) -> bytes | None:
        """The end of a container's stderr, if its NodeManager or a log server still has it."""
        url = httpx.URL(
            f"{self._addresses[self._active].scheme}://{node}"
            f"/ws/v1/node/containers/{container}/logs/stderr",
            params={"size": -size, **account.query()},
        )
        try:
            response = self._send("GET", url)
            if response.has_redirect_location:
                response = self._send("GET", url.join(response.headers["location"]))
        except (httpx.TransportError, EcmrError):
            return None
        return response.content if response.is_success else None

    def _call(
        self,
        account: Account,
        stop: Stop,
        method: str,
        resource: str,
        query: dict[str, str] | None = None,
        body: object = None,
    ) -> Any:
        """The active ResourceManager's answer; None for an application that it does not know."""
        deadline = time.monotonic() + self._patience
        problems: dict[str, str] = {}
        while True:
            first, count = self._active, len(self._addresses)
            for index in (position % count for position in range(first, first + count)):
                url = self._addresses[index].copy_with(
                    path=f"/ws/v1/cluster/{resource}", params=account.query() | (query or {})
                )
                try:
                    answer = _answer(self._send(method, url, body), account)
                except (httpx.TransportError, UnavailableError) as error:
                    problems[url.netloc.decode()] = str(error) or "it does not answer"
                else:
                    self._active = index
                    return answer
            if time.monotonic() >= deadline:
                causes = "; ".join(f"{node}: {problem}" for node, problem in problems.items())
                raise UnavailableError(f"no YARN ResourceManager is in service ({causes})")
            stop.pause(RETRY_PAUSE_SECONDS)

    def _send(self, method: str, url: httpx.URL, body: object = None) -> httpx.Response:
        # Clusters that guard against cross-site requests want the second header, with any value.
        headers = {"accept": "application/json, text/plain", "x-xsrf-header": "ecmr"}
        if self._kerberos:
            headers["authorization"] = self._kerberos.authorization(url.host)
        timeout = httpx.Timeout(min(REPLY_SECONDS, self._patience)).as_dict()
        request = httpx.Request(
            method, url, headers=headers, json=body, extensions={"timeout": timeout}
        )
        response = self._transport.handle_request(request)
        response.read()
        return response


def _answer(response: httpx.Response, account: Account) -> Any:
    status = response.status_code
    if status in (401, 403):
        raise ForbiddenError(f"the YARN ResourceManager denied {account.name} (HTTP {status})")
    if response.is_redirect:
        raise UnavailableError("it is a standby")
    try:
        answer = response.json()
    except ValueError:
        raise UnavailableError(f"it does not answer as YARN does (HTTP {status})") from None
    if response.is_success:
        return answer
    if status == 404 and "RemoteException" in answer:
        return None
    raise UnavailableError(f"it answered HTTP {status}")
