"""The ECMR paper's algorithms. docs/algorithms.md lists how its pseudocode is read."""

from ecmr_controller.algorithms.paper_balance import (
    balance_by_algorithm_1,
    balance_by_equation_1,
    normalise,
)
from ecmr_controller.algorithms.paper_estimates import (
    concurrent_wait_seconds,
    fit_time_model,
    serial_wait_seconds,
)
from ecmr_controller.algorithms.paper_reduce import (
    group_weights,
    select_coordinator,
    select_reducers,
)

__all__ = [
    "balance_by_algorithm_1",
    "balance_by_equation_1",
    "concurrent_wait_seconds",
    "fit_time_model",
    "group_weights",
    "normalise",
    "select_coordinator",
    "select_reducers",
    "serial_wait_seconds",
]
