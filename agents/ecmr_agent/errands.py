"""Work outside any job: fetching and removing datasets, probing links, and trials."""

import logging
import threading
import time
from contextlib import suppress
from importlib.metadata import version

from ecmr import protocol
from ecmr.errors import EcmrError, ForbiddenError, UnavailableError
from ecmr.exports import USERS
from ecmr.protocol import Errand, ErrandResult
from ecmr_agent.outputs import OutputFolder
from ecmr_agent.probes import Prober
from ecmr_agent.site import Site
from ecmr_agent.stop import Stop
from ecmr_agent.trials import Trials

log = logging.getLogger(__name__)

LONGEST_PROBE_S = 600


class Errands:
    def __init__(self, site: Site, prober: Prober, trials: Trials, listen_host: str) -> None:
        self._site = site
        self._prober = prober
        self._trials = trials
        self._listen_host = listen_host
        self._probes_opened_at: dict[str, float] = {}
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

    def clear_abandoned_probes(self) -> None:
        """Those that a crash, here or at the controller, has left in the inbox."""
        inbox = self._site.transports.inbox
        for entry in inbox.storage.entries(inbox.root) if inbox.storage.stat(inbox.root) else []:
            opened_at = self._probes_opened_at.get(entry.name, float("-inf"))
            is_old = time.monotonic() - opened_at > LONGEST_PROBE_S
            if entry.name.startswith(protocol.PROBE_PREFIX) and is_old:
                self._close_probe(entry.name)

    def _close_probe(self, probe: str) -> None:
        inbox = self._site.transports.inbox
        inbox.storage.delete(f"{inbox.root}/{probe}")
        self._probes_opened_at.pop(probe, None)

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
        match request:
            case protocol.FetchPart():
                folder = self._dataset(request)
                site.check_export("partials", USERS, folder.label_of(request.job).rules)
                path = site.output_roots.confine(f"{folder.path}/{request.part}")
                site.controller.relay(errand.id, folder.storage.read(path))
            case protocol.RemoveDataset():
                self._dataset(request).remove(request.job)
            case protocol.OpenProbe():
                self._probes_opened_at[request.probe] = time.monotonic()
                site.transports.open_inbox(request.probe)
                if request.iperf3:
                    return ErrandResult(offer=self._prober.serve(self._listen_host))
            case protocol.RunProbe():
                stop = self._running[errand.id]
                found = self._prober.measure(request.peer, request.offer, request.folder, stop)
                return ErrandResult(measurement=found)
            case protocol.CloseProbe():
                self._close_probe(request.probe)
            case protocol.Identify():
                return ErrandResult(detail=version("ecmr"), clock=time.time())
            case protocol.TryStorage():
                return ErrandResult(detail=self._trials.storage(request.submitter))
            case protocol.TryEngine():
                return ErrandResult(detail=self._trials.engine(request.submitter))
            case protocol.TryPeer():
                return ErrandResult(detail=self._trials.peer(request.peer, request.folder))
        return ErrandResult()

    def _dataset(self, request: protocol.FetchPart | protocol.RemoveDataset) -> OutputFolder:
        roots = self._site.output_roots.for_user(request.submitter)
        return OutputFolder.locate(roots, request.dataset)
