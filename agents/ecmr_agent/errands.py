"""Work outside any job: fetching and removing datasets, and probing links."""

import logging
import threading
from contextlib import suppress

from ecmr import protocol
from ecmr.errors import EcmrError, ForbiddenError, UnavailableError
from ecmr.exports import USERS
from ecmr.protocol import Errand, ErrandResult
from ecmr_agent.outputs import OutputFolder
from ecmr_agent.probes import Prober
from ecmr_agent.site import Site
from ecmr_agent.stop import Stop

log = logging.getLogger(__name__)


class Errands:
    def __init__(self, site: Site, prober: Prober, listen_host: str) -> None:
        self._site = site
        self._prober = prober
        self._listen_host = listen_host
        self._running: dict[str, Stop] = {}

    def working_on(self) -> list[str]:
        return list(self._running)

    def start(self, errand: Errand) -> None:
        if errand.id not in self._running:
            self._running[errand.id] = Stop()
            threading.Thread(target=self._run, args=[errand], daemon=True).start()

    def stop_probes(self) -> None:
        for stop in list(self._running.values()):
            stop.request()

    def _run(self, errand: Errand) -> None:
        try:
            try:
                result = self._perform(errand)
            except ForbiddenError as error:
                result = ErrandResult(problem=str(error), cause="forbidden")
            except UnavailableError as error:
                result = ErrandResult(problem=str(error), cause="unreachable")
            except (EcmrError, OSError) as error:
                result = ErrandResult(problem=str(error))
            except Exception:
                log.exception("errand %s failed", errand.id)
                result = ErrandResult(problem="the agent hit an internal error; see its log")
            with suppress(EcmrError):
                self._site.controller.finish_errand(errand.id, result)
        finally:
            del self._running[errand.id]

    def _perform(self, errand: Errand) -> ErrandResult:
        site, request = self._site, errand.request
        inbox = site.transports.inbox
        match request:
            case protocol.FetchPart():
                folder = self._dataset(request)
                site.check_export("partials", USERS, folder.label_of(request.job).rules)
                path = site.output_roots.confine(f"{folder.path}/{request.part}")
                site.controller.relay(errand.id, folder.storage.read(path))
            case protocol.RemoveDataset():
                self._dataset(request).remove(request.job)
            case protocol.OpenProbe():
                site.transports.open_inbox(request.probe)
                if request.iperf3:
                    return ErrandResult(offer=self._prober.serve(self._listen_host))
            case protocol.RunProbe():
                stop = self._running[errand.id]
                found = self._prober.measure(request.peer, request.offer, request.folder, stop)
                return ErrandResult(measurement=found)
            case protocol.CloseProbe():
                inbox.storage.delete(f"{inbox.root}/{request.probe}")
        return ErrandResult()

    def _dataset(self, request: protocol.FetchPart | protocol.RemoveDataset) -> OutputFolder:
        roots = self._site.output_roots.for_user(request.submitter)
        return OutputFolder.locate(roots, request.dataset)
