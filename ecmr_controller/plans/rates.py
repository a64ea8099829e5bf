"""How fast each site works: from this run if it can tell, else earlier runs, else other sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ecmr.model import MIB
from ecmr.plan import Combine, Map, Survey
from ecmr.protocol import Profile
from ecmr.results import StepResult
from ecmr_controller.algorithms.network import Flags, Floats
from ecmr_controller.algorithms.paper import fit_time_model
from ecmr_controller.plans.model import SiteLesson
from ecmr_controller.plans.situation import Situation

GUESSED_SLOT_RATE = 20 * MIB
# The latest steps that add up to this much work stand for a site's present speed.
RECENT_S = 1.5
# Files differ, so a learned rate stands until the present one is off by this factor.
DRIFT = 1.3

Phase = Literal["map", "combine", "reduce"]


@dataclass(frozen=True)
class Rates:
    """Equation 4 for each site: `startup + slope * bytes` seconds."""

    slope: Floats
    startup: Floats
    known: Flags


def site_seconds(profile: Profile, results: Sequence[StepResult]) -> float:
    """The time that these steps cost the whole site. Steps at a batch site run one by one."""
    if profile.batch:
        return sum(result.seconds for result in results)
    return sum(result.busy_s for result in results) / profile.slots


def map_rates(situation: Situation) -> Rates:
    learned = _learned(situation, "map")
    slope, known = learned.slope.copy(), learned.known.copy()
    for site, name in enumerate(situation.names):
        if present := _present_slope(situation, name, learned.startup[site]):
            if not known[site] or not 1 / DRIFT < present / slope[site] < DRIFT:
                slope[site] = present
            known[site] = True
    return _completed(situation, Rates(slope, learned.startup, known), 1 / GUESSED_SLOT_RATE)


def combine_slopes(situation: Situation) -> Floats:
    """Seconds per byte of input."""
    return _completed(situation, _learned(situation, "combine"), 0).slope


def reduce_rates(situation: Situation) -> Rates:
    rates = _learned(situation, "reduce")
    if not rates.known.any():
        # Combining is the most alike work that a new job has done so far.
        for site, name in enumerate(situation.names):
            results = situation.results_of(Combine, Survey, site=name)
            size = sum(result.partials.bytes for result in results if result.partials)
            if size > MIB and not situation.profiles[site].batch:
                rates.slope[site] = sum(result.seconds for result in results) / size
                rates.known[site] = True
    return _completed(situation, rates, 1 / GUESSED_SLOT_RATE)


def _learned(situation: Situation, phase: Phase) -> Rates:
    count = len(situation.names)
    rates = Rates(np.zeros(count), np.zeros(count), np.zeros(count, bool))
    for site, (name, profile) in enumerate(zip(situation.names, situation.profiles, strict=True)):
        rates.startup[site] = prior = 0 if phase == "combine" else profile.startup_s
        if samples := getattr(situation.lesson.sites.get(name, SiteLesson()), phase):
            rates.slope[site], rates.startup[site] = fit_time_model(samples, prior)
            rates.known[site] = rates.slope[site] > 0
    return rates


def _present_slope(situation: Situation, name: str, startup: float) -> float | None:
    profile = situation.world.profiles[name]
    steps = sorted(situation.steps_of(Map, site=name), key=lambda step: -step.finished_at)
    recent: list[StepResult] = []
    for result in (step.result for step in steps if step.status == "done" and step.result):
        recent.append(result)
        if site_seconds(profile, recent) >= RECENT_S:
            break
    if not (size := sum(result.input_bytes for result in recent)):
        return None
    seconds = site_seconds(profile, recent)
    return max(seconds - profile.batch * startup * len(recent), 0.1 * seconds) / size


def _completed(situation: Situation, rates: Rates, guess: float) -> Rates:
    """Sites without a rate of their own get the others' rate per slot."""
    slots = np.array([profile.slots for profile in situation.profiles])
    per_slot = np.median((rates.slope * slots)[rates.known]) if rates.known.any() else guess
    return Rates(np.where(rates.known, rates.slope, per_slot / slots), rates.startup, rates.known)
