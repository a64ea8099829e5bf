"""The benchmarks' inputs, made from public data and kept outside the repository."""

from benchmarks.inputs.reference import single_machine
from benchmarks.inputs.workloads import DEFAULT_CACHE, WORKLOADS, Inputs, Options, prepare

__all__ = ["DEFAULT_CACHE", "WORKLOADS", "Inputs", "Options", "prepare", "single_machine"]
