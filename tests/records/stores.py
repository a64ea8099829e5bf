from ecmr_agent.runs.store import Allowance, RunStore
from ecmr_agent.stop import Stop
from ecmr_agent.storage.local import LocalStorage


def new_store(folder, allowance=float("inf")):
    overflow = str(folder / "storage")
    return RunStore(folder / "agent", LocalStorage(), overflow, Stop(), Allowance(allowance))
