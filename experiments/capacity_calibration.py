"""Measure the capacity estimates on simulated models whose truth is known.

python -m experiments.capacity_calibration [--repetitions 200] [SCENARIO ...]
"""

import itertools
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from experiments.arguments import chosen, print_row
from memlab.analysis.capacity import estimate
from memlab.analysis.effects import pair
from memlab.analysis.placement import bisect, bracket, next_size
from memlab.analysis.samples import Estimate
from memlab.analysis.scaling import fit_power_law

TRIALS = (12, 24, 48)
RATIO_TRIALS = 12
LAWS = [(0.1, 0.0), (0.1, 0.02), (0.05, 0.05), (0.0, 0.05)]  # scatter, and each point's own noise
MAX_SIZE = 1 << 20

History = list[tuple[int, bool]]

# How many scales above its median a seed's own limit lies, from a uniform draw.
LINKS: dict[str, Callable[[float], float]] = {
    "logistic": lambda u: math.log(u / (1 - u)),
    "long below": lambda u: math.log(math.log(1 - u) / math.log(0.5)),
    "long above": lambda u: -math.log(math.log(u) / math.log(0.5)),
}


@dataclass(frozen=True)
class Truth:
    """A simulated model: how its chance of fitting falls with the size, and how it is searched."""

    spread: float
    n50: float = 500
    lapse: float = 0.0  # the chance of failing at any size
    link: str = "logistic"
    first_size: int | None = None  # None: a guess that is off by up to a factor of 4
    overloaded: int = 0  # further trials at 1.5 to 8 times N50
    chains: int = 1  # that share the trials
    widening: float = 1.0  # of the spread, on the ratio's other side

    def fits(self, size: int, rng: np.random.Generator) -> bool:
        """Draws whether one trial of this size is fitted."""
        lapsed, draw = rng.random(2).tolist()
        link = LINKS[self.link]
        # The shift keeps the chance at N50 one half despite the lapses.
        limit = self.spread * (link(draw) - link(1 - 0.5 / (1 - self.lapse)))
        return lapsed >= self.lapse and math.log(size / self.n50) < limit


@dataclass(frozen=True)
class Rates:
    """How often the intervals of N50 and of a ratio cover the truth, and how wide they are."""

    covered: float
    ratio_covered: float
    unknown: float  # the share of studies whose N50 is NaN
    margin: float  # the median half-width of the interval, in ln N
    ratio_margin: float
    error: float  # the mean absolute error, in ln N


SCENARIOS = {
    "step": Truth(0.0),
    "scale 0.01": Truth(0.01),
    "scale 0.03": Truth(0.03),
    "scale 0.1": Truth(0.1),
    "scale 0.3": Truth(0.3),
    "scale 0.5": Truth(0.5),
    "scale 0.15, N50 3": Truth(0.15, 3),
    "scale 0.03, N50 100k": Truth(0.03, 100_000),
    "scale 0.03, 5% lapses": Truth(0.03, lapse=0.05),
    "scale 0.03, 3% lapses, from 1": Truth(0.03, lapse=0.03, first_size=1),
    "scale 0.1, long tail below": Truth(0.1, link="long below"),
    "scale 0.3, long tail above": Truth(0.3, link="long above"),
    "scale 0.3, 2 chains, 3 overloaded": Truth(0.3, overloaded=3, chains=2),
    "scale 0.03, then 0.15": Truth(0.03, widening=5),
}


def draw(scenario: Truth, rng: np.random.Generator) -> tuple[Truth, int]:
    """A truth and a first size. N50 varies so that no method gains from where whole sizes fall."""
    truth = replace(scenario, n50=scenario.n50 * 1.3 ** rng.uniform(-1, 1))
    return truth, truth.first_size or max(round(truth.n50 * 4 ** rng.uniform(-1, 1)), 1)


def as_estimate(sizes, fitted) -> Estimate:
    """Returns the N50 of some trials in the form in which results are compared."""
    capacity = estimate(sizes, fitted)
    return Estimate(capacity.n50, capacity.n50_low, capacity.n50_high, len(sizes))


def run_chain(truth: Truth, first_size: int, trials: int, rng: np.random.Generator) -> History:
    """Simulates one seed's capacity search, and returns each trial's size and outcome."""
    history: History = []
    for _ in range(trials):
        size = next_size(history, first_size, MAX_SIZE)
        history.append((size, truth.fits(size, rng)))
    return history


def run_bisections(
    truth: Truth, first_size: int, trials: int, resolution: int, rng: np.random.Generator
) -> float:
    """The mean midpoint of the searches that finish in time, or else of the unfinished one."""
    finished = []
    probes = {}
    for _ in range(trials):
        size = bisect(probes, first_size, MAX_SIZE, resolution)
        probes[size] = truth.fits(size, rng)
        if bisect(probes, first_size, MAX_SIZE, resolution) is None:
            finished.append(bracket(probes))
            probes = {}
    return float(
        np.mean([(low + (high or low)) / 2 for low, high in finished or [bracket(probes)]])
    )


def measure(name: str, repetitions: int, budgets: Sequence[int] = TRIALS) -> list[Rates]:
    """The rates after each number of trials."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    studies = np.array([_study(SCENARIOS[name], budgets, rng) for _ in range(repetitions)])
    means, medians = studies.mean(axis=0).tolist(), np.median(studies, axis=0).tolist()
    return [Rates(*a[:3], *b[3:5], a[5]) for a, b in zip(means, medians, strict=True)]


def _study(scenario: Truth, budgets: Sequence[int], rng: np.random.Generator) -> list[list[float]]:
    """Simulates one study, and returns its values of the fields of `Rates` at each budget."""
    truth, first_size = draw(scenario, rng)
    length = max(budgets) // truth.chains
    chains = [run_chain(truth, first_size, length, rng) for _ in range(truth.chains)]
    overloads = [round(truth.n50 * factor) for factor in np.geomspace(1.5, 8, truth.overloaded)]
    extra = [(size, truth.fits(size, rng)) for size in overloads]
    gain = rng.uniform(1, 1.3)
    widening = truth.widening * 1.5 ** rng.uniform(-1, 1)
    longer = replace(truth, n50=truth.n50 * gain, spread=truth.spread * widening)

    rows = []
    for trials in budgets:
        history = [trial for chain in chains for trial in chain[: trials // truth.chains]]
        before = tuple(zip(*history, *extra, strict=True))
        capacity = estimate(*before)
        unknown = math.isnan(capacity.n50)
        # A study without an estimate is scored by its last size, so that it is not let off.
        n50 = history[-1][0] if unknown else capacity.n50
        after = zip(*run_chain(longer, round(n50), RATIO_TRIALS, rng), strict=True)
        effect = pair(as_estimate(*before), as_estimate(*after))
        low, high = effect.ratio_low, effect.ratio_high
        rows.append(
            [
                capacity.n50_low <= truth.n50 <= capacity.n50_high,
                low <= gain <= high,
                unknown,
                _margin(capacity.n50_low, capacity.n50_high),
                _margin(low, high),
                abs(math.log(n50 / truth.n50)),
            ]
        )
    return rows


def _margin(low: float, high: float) -> float:
    """Returns half the width of an interval, in natural logarithms."""
    return math.log(high / low) / 2 if low else math.inf


def bisection_error(name: str, repetitions: int, trials: int) -> float:
    """The mean absolute error in ln N, at the better of resolution 1 and 2% of N50."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    errors = []
    for resolution in sorted({1, math.ceil(0.02 * SCENARIOS[name].n50)}):
        draws = [draw(SCENARIOS[name], rng) for _ in range(repetitions)]
        ratios = [
            run_bisections(truth, first_size, trials + truth.overloaded, resolution, rng)
            / truth.n50
            for truth, first_size in draws
        ]
        errors.append(float(np.abs(np.log(ratios)).mean()))
    return min(errors)


def exponent_coverage(models: int, scatter: float, noise: float, repetitions: int) -> float:
    """How often the interval holds the exponent. Each point's noise is `noise` times 1/3 to 3."""
    rng = np.random.default_rng(models)
    parameters = np.geomspace(2_000, 100_000, models)
    covered = 0
    for _ in range(repetitions):
        errors = noise * 3 ** rng.uniform(-1, 1, models)
        values = 0.1 * parameters**0.9 * np.exp(rng.normal(0, np.hypot(scatter, errors)))
        law = fit_power_law(
            parameters, values, *(values * np.exp(z * errors) for z in (-1.96, 1.96))
        )
        covered += law.exponent_low <= 0.9 <= law.exponent_high
    return covered / repetitions


def main() -> None:
    """Prints a row for each scenario that the command line names, or for all of them."""
    args = chosen(__doc__, [*SCENARIOS, "scaling law"], 200)
    heading = True
    blank = dict.fromkeys([field.name for field in fields(Rates)] + ["bisection_error"], math.nan)
    for name in args.scenarios:
        if name in SCENARIOS:
            for trials, rates in zip(TRIALS, measure(name, args.repetitions), strict=True):
                other = {"bisection_error": bisection_error(name, 2 * args.repetitions, trials)}
                print_row(f"{name}, {trials} trials", vars(rates) | other, heading)
                heading = False
            continue
        for (scatter, noise), models in itertools.product(LAWS, (3, 5, 10)):
            covered = {"covered": exponent_coverage(models, scatter, noise, 5 * args.repetitions)}
            label = f"exponent of {models} models, scatter {scatter}, own noise {noise}"
            print_row(label, blank | covered, heading)
            heading = False


if __name__ == "__main__":
    main()
