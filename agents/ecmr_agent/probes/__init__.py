"""Measures the rate of the link to a peer."""

from ecmr_agent.probes.prober import ProbeConfig, Prober

__all__ = ["ProbeConfig", "Prober"]
