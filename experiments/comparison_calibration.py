"""Measures coverage, width and power on simulated sweeps, beside those of the textbook's test.

python -m experiments.comparison_calibration [--repetitions 4000] [SCENARIO ...]

The textbook's test is Student's t for one mean, the paired t-test for a pair, and Dunnett's test
for the best of many. It works on logarithms, or for accuracies on plain values (log-odds for
Dunnett's), takes a censored run at its budget, and is judged against the true mean on that scale.

    covered     how often all of a study's intervals hold the truth
    width       the mean width over the textbook's, on the same scale; finite intervals only
    power       the share of the true differences that are found
    false       how often a study has any false verdict
    seeds       how many seeds `until=decided` takes, on average
"""

import functools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from experiments import capacity_calibration as n50
from experiments.arguments import chosen, print_row
from memlab.analysis.contrasts import Effect
from memlab.analysis.critical_values import FIRST_SEEDS, more_seeds
from memlab.analysis.effects import Family, effect, mean_interval, pair
from memlab.analysis.samples import Sample

COLUMNS = [
    *("covered", "textbook_covered", "width"),
    *("power", "textbook_power", "false", "textbook_false", "seeds"),
]
KEPT = Path(__file__).parent
Rates = dict[str, float]


@functools.cache
def kept_noise(name: str) -> np.ndarray:
    """Each kept run's result over the typical one of its configuration; inf if it was censored."""
    if name == "crossings":
        runs = pd.read_csv(KEPT / "calibration_tables" / "crossing_noise.csv")
        times = runs["updates"].mask(runs["censored"], math.inf)
        return (times / times.groupby(runs["size"]).transform("median")).to_numpy()
    runs = pd.read_csv(KEPT / "calibration_tables" / "threshold_noise.csv")
    runs = runs[runs["models"] == name]
    values = runs["threshold"]
    return (values / values.groupby(runs["configuration"]).transform("mean")).to_numpy()


@dataclass(frozen=True)
class Cell:
    """How one cell's runs come out. Noise and shifts are on the log scale, or that of log-odds."""

    kind: str
    typical: float
    noise: float
    gap: float  # a shift that five seeds have a fair chance to find
    shift: float = 0
    shape: str = "normal"  # or "heavy tails", or the name of some kept runs to resample
    step: float = 0  # for an accuracy, one over the examples scored
    shared: float = 0  # the share of the variance that a seed carries to every cell
    collapsed: float = 0  # the chance that a run fails altogether
    budget: float = math.inf
    most_seeds: int | None = None  # if it has fewer than the other cells
    shown: bool = False  # whether only the studies in which one of its runs collapsed are kept

    def draw(self, seed_effects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A run's value for each of the standard normal `seed_effects`, before any censoring."""
        size = seed_effects.size
        if self.shape == "normal":
            luck = rng.standard_normal(size)
        elif self.shape == "heavy tails":
            luck = np.clip(rng.standard_t(3, size), -10, 10)
        else:
            luck = np.log(np.clip(rng.choice(kept_noise(self.shape), size), 1e-6, 1e6))
        luck = math.sqrt(1 - self.shared) * luck + math.sqrt(self.shared) * seed_effects
        change, failed = self.shift + self.noise * luck, rng.random(size) < self.collapsed
        if self.kind == "number":
            return self.typical + change
        if self.kind == "accuracy":
            chances = special.expit(special.logit(self.typical) + change) * ~failed
            return rng.binomial(round(1 / self.step), chances) / round(1 / self.step)
        values = np.where(failed, 1e9 if self.kind == "time" else 1, self.typical * np.exp(change))
        return np.ceil(values / self.step) * self.step if self.step else values

    def sample(self, values: np.ndarray) -> Sample:
        """The runs as memlab sees them."""
        values = values[: self.most_seeds]
        seen, seeds = np.minimum(values, self.budget), range(values.size)
        return Sample.of(seen, values > self.budget, seeds, self.step, self.kind)

    def scaled(self, values: np.ndarray, log_odds: bool = False) -> np.ndarray:
        """Values on the textbook's scale."""
        if self.kind == "accuracy" and log_odds:
            return special.logit((values + self.step / 2) / (1 + self.step))
        return values if self.kind in ("accuracy", "number") else np.log(values)

    @functools.cached_property
    def population(self) -> np.ndarray:
        """So many runs that their means stand for the truth. Equal cells get equal runs."""
        rng = np.random.default_rng(0)
        return self.draw(rng.standard_normal(400_000), rng)

    @functools.cached_property
    def truth(self) -> float:
        """The true mean, on memlab's scale."""
        if self.kind == "number":
            return self.typical + self.shift
        average = stats.hmean if self.kind == "time" else np.mean
        return float(self.scaled(average(self.population)))

    @functools.cached_property
    def textbook_truths(self) -> tuple[float, float]:
        """The true mean on the textbook's scale: for a mean or a pair, and for Dunnett's test."""
        if self.kind == "number":
            return self.truth, self.truth
        return self.scaled(self.population).mean(), self.scaled(self.population, True).mean()

    def behind(self, gaps: float = 1) -> "Cell":
        """The same cell, moved down by so many of its gaps."""
        return replace(self, shift=self.shift - gaps * self.gap)


def limits(found: Effect) -> tuple[float, float]:
    """An effect's limits, as a difference or a log ratio."""
    if found.by_difference:
        return found.difference_low, found.difference_high
    return math.log(found.ratio_low) if found.ratio_low else -math.inf, math.log(found.ratio_high)


def judged(intervals: Any, truths: Any, prefix: str = "") -> Rates:
    """The rates of intervals by [study, comparison, limit], for truths by [study, comparison]."""
    low, high = np.moveaxis(np.asarray(intervals), -1, 0)
    truths = np.broadcast_to(truths, low.shape)
    signs = np.sign(truths) * (np.abs(truths) > 0.003)  # any less is the error of `population`
    verdicts = (low > 0) * 1 - (high < 0)
    rates = {
        "covered": ((low <= truths + 1e-12) & (truths - 1e-12 <= high)).all(1).mean(),
        "power": (verdicts == signs)[signs != 0].mean() if signs.any() else math.nan,
        "false": ((verdicts != 0) & (verdicts != signs)).any(1).mean(),
    }
    return {prefix + name: float(rate) for name, rate in rates.items()}


def beside_textbook(intervals: Any, truths: Any, textbook: Any, textbook_truths: Any) -> Rates:
    """The rates of both kinds of interval, and the ratio of their mean widths."""
    widths, textbook_widths = (np.diff(each).ravel() for each in (intervals, textbook))
    finite = np.isfinite(widths)
    width = widths[finite].sum() / textbook_widths[finite].sum() if finite.any() else math.nan
    rates = judged(intervals, truths) | judged(textbook, textbook_truths, "textbook_")
    return rates | {"width": float(width)}


def student(values: np.ndarray) -> np.ndarray:
    """Student's interval of each row's mean, by [study, 1, limit]."""
    seeds = values.shape[1]
    margins = stats.t.ppf(0.975, seeds - 1) * values.std(1, ddof=1) / math.sqrt(seeds)
    return np.stack([values.mean(1) - margins, values.mean(1) + margins], -1)[:, None]


def draw_sweeps(cells: Sequence[Cell], seeds: int, studies: int, rng: Any) -> np.ndarray:
    """Values by [study, cell, seed]. The cells of a study share their seeds."""
    seed_effects = rng.standard_normal(studies * seeds)
    values = np.stack([cell.draw(seed_effects, rng).reshape(studies, seeds) for cell in cells], 1)
    collapses = values.min(2) < 0.01 * np.array([cell.typical for cell in cells])
    return values[collapses[:, [cell.shown for cell in cells]].all(1)]


@dataclass(frozen=True)
class OneMean:
    """A cell's own interval."""

    cell: Cell
    seeds: int
    cost: int = 1  # the repetitions are divided by this

    def run(self, studies: int, rng: np.random.Generator) -> Rates:
        """Simulates so many studies."""
        cell, values = self.cell, draw_sweeps([self.cell], self.seeds, studies, rng)[:, 0]
        intervals = np.array([[mean_interval(cell.sample(runs))] for runs in values])
        with np.errstate(divide="ignore"):
            intervals = cell.scaled(intervals)
        textbook = student(cell.scaled(np.minimum(values, cell.budget)))
        rates = beside_textbook(intervals, cell.truth, textbook, cell.textbook_truths[0])
        return {name: rates[name] for name in COLUMNS[:3]}


@dataclass(frozen=True)
class Pair:
    """Two settings, each with a cell at each size. The comparison is averaged over the sizes."""

    baseline: Sequence[Cell]
    other: Sequence[Cell]
    seeds: int
    cost: int = 1

    def run(self, studies: int, rng: np.random.Generator) -> Rates:
        """Simulates so many studies."""
        cells, sizes = [*self.baseline, *self.other], len(self.baseline)
        values, intervals = draw_sweeps(cells, self.seeds, studies, rng), []
        for study in values:
            samples = [cell.sample(runs) for cell, runs in zip(cells, study, strict=True)]
            blocks = [[(0, samples[size]), (1, samples[sizes + size])] for size in range(sizes)]
            intervals.append([limits(effect(blocks))])
        weights = np.repeat([-1 / sizes, 1 / sizes], sizes)
        seen = cells[0].scaled(np.minimum(values, [[cell.budget] for cell in cells]))
        truth = weights @ [cell.truth for cell in cells]
        textbook_truth = weights @ [cell.textbook_truths[0] for cell in cells]
        return beside_textbook(intervals, truth, student(weights @ seen), textbook_truth)


@functools.cache
def dunnetts_critical_value(cells: int, seeds: int) -> float:
    """SciPy's two-sided critical value for cells of one size, one of them the control."""
    runs = np.arange(seeds, dtype=float)
    test = stats.dunnett(*[runs] * (cells - 1), control=runs, rng=0)
    return float(test.confidence_interval().high[0] / math.sqrt(2 * runs.var(ddof=1) / seeds))


@dataclass(frozen=True)
class Sweep:
    """Each cell against the one that comes out highest, or else against a `baseline`."""

    cells: Sequence[Cell]
    seeds: int
    baseline: int | None = None
    cost: int = 4

    def run(self, studies: int, rng: np.random.Generator) -> Rates:
        """Simulates so many studies."""
        cells, values = self.cells, draw_sweeps(self.cells, self.seeds, studies, rng)
        means = np.array([cell.truth for cell in cells])
        intervals, truths = [], []
        for study in values:
            family = Family([cell.sample(runs) for cell, runs in zip(cells, study, strict=True)])
            if (control := self.baseline) is None:
                control = int(np.argmax([result.value for result in family.results]))
                effects = family.against_best(control)
            else:
                effects = family.against(control)
            intervals.append([limits(found) for found in effects.values()])
            truths.append(means[list(effects)] - means[control])
        if any(cell.most_seeds for cell in cells):
            return judged(intervals, truths)
        rates = beside_textbook(intervals, truths, *self._dunnett(values))
        return rates | {"width": math.nan} if cells[0].kind == "accuracy" else rates

    def _dunnett(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Dunnett's intervals for each study, and the truths that they are about."""
        studies, count, seeds = values.shape
        scaled = self.cells[0].scaled(np.minimum(values, self.cells[0].budget), log_odds=True)
        means = scaled.mean(2)
        truths = np.array([cell.textbook_truths[1] for cell in self.cells])
        controls = means.argmax(1) if self.baseline is None else np.full(studies, self.baseline)
        others = np.arange(count) != controls[:, None]
        differences = (means - means[~others][:, None])[others].reshape(studies, -1)
        errors = np.sqrt(2 * scaled.var(2, ddof=1).mean(1, keepdims=True) / seeds)
        margins = dunnetts_critical_value(count, seeds) * errors
        intervals = np.stack([differences - margins, differences + margins], -1)
        return intervals, (truths - truths[controls, None])[others].reshape(studies, -1)


@dataclass(frozen=True)
class UntilDecided:
    """Each cell against the first, with seeds added as `until=decided` adds them."""

    cells: Sequence[Cell]
    max_seeds: int = 40
    looked: bool = False  # whether an ordinary verdict at the first look counts too
    cost: int = 10

    def run(self, studies: int, rng: np.random.Generator) -> Rates:
        """Simulates so many studies."""
        values = draw_sweeps(self.cells, self.max_seeds, studies, rng)
        effects, seeds = zip(*map(self._study, values), strict=True)
        intervals = [[limits(found) for found in study] for study in effects]
        truths = [cell.truth - self.cells[0].truth for cell in self.cells[1:]]
        return judged(intervals, truths) | {"seeds": float(np.mean(seeds))}

    def _study(self, values: np.ndarray) -> tuple[list[Effect], int]:
        """The effects at the last look, and the seeds that it had."""
        seeds, anytime = FIRST_SEEDS, not self.looked
        while True:
            samples = [c.sample(runs[:seeds]) for c, runs in zip(self.cells, values, strict=True)]
            effects = list(Family(samples, anytime).against(0).values())
            if seeds == self.max_seeds or all(found.reason != "seeds" for found in effects):
                return effects, seeds
            seeds, anytime = min(more_seeds(seeds), self.max_seeds), True


@dataclass(frozen=True)
class Capacities:
    """Two N50s, from trials placed as a capacity study places them."""

    ratio: float
    spread: float
    cost: int = 40

    def run(self, studies: int, rng: np.random.Generator) -> Rates:
        """Simulates so many studies."""
        intervals = []
        for _ in range(studies):
            truth, first_size = n50.draw(n50.Truth(self.spread), rng)
            truths = truth, replace(truth, n50=truth.n50 * self.ratio)
            chains = [n50.run_chain(each, first_size, 24, rng) for each in truths]
            estimates = [n50.as_estimate(*zip(*chain, strict=True)) for chain in chains]
            intervals.append([limits(pair(*estimates))])
        return judged(intervals, math.log(self.ratio))


TIMES = Cell("time", 15_000, noise=0.15, gap=0.3, step=100)
ACCURACY = Cell("accuracy", 0.97, noise=0.3, gap=0.7, step=1 / 1000)
NUMBER = Cell("number", 0, noise=1, gap=2)
ORDINARY = {
    "normal": NUMBER,
    "times": TIMES,
    "times, seed effect 90%": replace(TIMES, shared=0.9, gap=0.1),
    "counts": Cell("count", 300, noise=0.3, gap=0.6, step=1),
    "losses": Cell("loss", 0.01, noise=0.3, gap=0.6),
    "accuracy 50%": replace(ACCURACY, typical=0.5),
    "accuracy 97%": ACCURACY,
    "accuracy 2%": replace(ACCURACY, typical=0.02, gap=1),
    "accuracy 99% of 200": replace(ACCURACY, typical=0.99, step=1 / 200, gap=1.2),
}
UNUSUAL = {
    "times, heavy tails": replace(TIMES, shape="heavy tails"),
    "times that mostly tie": replace(TIMES, typical=970, noise=0.03, gap=0.2),
    "losses, noise 1": Cell("loss", 0.01, noise=1, gap=2),
    "accuracy 99%, noise 1": replace(ACCURACY, typical=0.99, noise=1, gap=2),
    "accuracy 99.9%": replace(ACCURACY, typical=0.999, gap=1.5),
    "counts, a fifth collapsed": replace(ORDINARY["counts"], collapsed=0.2),
    "accuracy 90%, a fifth collapsed": replace(ACCURACY, typical=0.9, collapsed=0.2),
    "times, half censored": replace(TIMES, budget=15_000),
    "times, a fifth never cross": replace(TIMES, budget=50_000, collapsed=0.2, gap=0.6),
    "kept transformers": Cell("count", 30, 1, gap=0.7, shape="transformers", step=1),
    "kept deep MLPs": Cell("count", 300, 1, gap=0.7, shape="deep MLPs", step=1),
    "kept crossings": Cell("time", 1400, 1, gap=0.7, shape="crossings", step=100, budget=4000),
}


def scenarios() -> dict[str, Any]:
    """Every row of the table, by its name."""
    rows: dict[str, Any] = {}
    for name, cell in (ORDINARY | UNUSUAL).items():
        cost = 1 if name in ORDINARY else 4
        for seeds in (3, 5, 10):
            rows[f"pair, {name}, {seeds} seeds"] = Pair([cell], [cell.behind()], seeds, cost)
            rows[f"one mean, {name}, {seeds} seeds"] = OneMean(cell, seeds, cost)
        rows[f"equal pair, {name}, 5 seeds"] = Pair([cell], [cell], 5, 2 * cost)

    for name in ("counts", "accuracy 90%"):
        cell = UNUSUAL[f"{name}, a fifth collapsed"]
        for shown, case in (False, "seen or not"), (True, "seen"):
            sound, failing = replace(cell, collapsed=0), replace(cell, shown=shown)
            rows[f"pair, {name}, one side collapses, {case}"] = Pair([sound], [failing], 5)
        rows[f"one mean, {name}, a collapse is seen"] = OneMean(replace(cell, shown=True), 5)

    noisy = replace(NUMBER, noise=3)
    scattered = [replace(NUMBER, noise=noise) for noise in np.geomspace(1 / 3, 3, 8)]
    for seeds in (3, 5, 10):
        for name in ("normal", "times, seed effect 90%", "accuracy 97%", "times, heavy tails"):
            cell = (ORDINARY | UNUSUAL)[name]
            behind = [cell.behind(gaps) for gaps in np.linspace(0, 2, 8)]
            rows[f"best of 8, {name}, {seeds} seeds"] = Sweep(behind, seeds)
        binomial = [replace(ACCURACY, noise=0).behind(gaps) for gaps in np.linspace(0, 1.2, 8)]
        sweeps = {
            "best of 8, accuracy 97%, only binomial noise": Sweep(binomial, seeds),
            "best of 8, one ahead": Sweep([NUMBER] + [NUMBER.behind()] * 7, seeds),
            "best of 8, all equal": Sweep([NUMBER] * 8, seeds),
            "best of 8, four tie": Sweep([NUMBER] * 4 + [NUMBER.behind(3)] * 4, seeds),
            "best of 8, all equal, one 3 times as noisy": Sweep([NUMBER] * 7 + [noisy], seeds),
            "7 against a baseline": Sweep([NUMBER] * 8, seeds, 0),
            "7 against a baseline, one 3 times as noisy": Sweep([NUMBER] * 7 + [noisy], seeds, 0),
            "7 against a baseline 3 times as noisy": Sweep([noisy] + [NUMBER] * 7, seeds, 0),
            "7 against a baseline, noise from 1/3 to 3": Sweep(scattered, seeds, 4),
        }
        rows |= {f"{name}, {seeds} seeds": sweep for name, sweep in sweeps.items()}

    for shared in (0, 0.9):
        many, few = (replace(NUMBER, shared=shared, most_seeds=most) for most in (None, 3))
        for name, cells in ("2", [many] * 2 + [few] * 6), ("7", [many] * 7 + [few]):
            name = f"7 against a baseline, {name} with 12 seeds and the rest 3"
            rows[f"{name}, seed effect {shared:.0%}"] = Sweep(cells, 12, 0)

    noisy_times = replace(TIMES, noise=0.45, shift=0.09)  # the shift keeps the mean speed
    for budget, share in (24_000, "a fifth"), (15_000, "half"), (13_000, "most"):
        quiet, loud = (replace(cell, budget=budget) for cell in (TIMES, noisy_times))
        for seeds in (5, 40):
            name = f"equal pair, {share} censored, one side 3 times as noisy, {seeds} seeds"
            rows[name] = Pair([quiet], [loud], seeds, cost=4)
    capped = replace(TIMES, budget=22_500)
    rows["pair, one side half censored"] = Pair([capped], [replace(capped, shift=0.4)], 5, cost=4)
    rows["pair, one side all censored"] = Pair([capped], [replace(capped, shift=1.1)], 5, cost=4)
    rows["equal pair, budgets 15k and 50k"] = Pair(
        [replace(TIMES, budget=15e3)], [TIMES], 5, cost=4
    )
    for name, budget in ("no budget", math.inf), ("budget 20k", 20_000):
        curve = [replace(TIMES, typical=1000 * t, budget=budget) for t in (30, 20, 15, 18, 24)]
        slower = [replace(cell, shift=math.log(1.26)) for cell in curve]
        rows[f"equal pair over 5 sizes, {name}"] = Pair(curve, curve, 5, cost=4)
        rows[f"pair over 5 sizes, {name}"] = Pair(curve, slower, 5, cost=4)

    for name in ("counts", "kept crossings", "kept transformers"):
        cell = (ORDINARY | UNUSUAL)[name]
        for ratio in (1, 1.5, 2):
            cells = [cell, replace(cell, shift=-math.log(ratio))]
            rows[f"until decided, {name}, ratio {ratio}"] = UntilDecided(cells)
    counts = ORDINARY["counts"]
    rows["until decided, counts, ratio 1, after a look"] = UntilDecided([counts] * 2, looked=True)
    rows["until decided, 6 equal cells"] = UntilDecided([counts] * 6, cost=20)
    rows["until decided, 6 equal cells, one 3 times as noisy"] = UntilDecided(
        [NUMBER] * 5 + [noisy], cost=20
    )
    faster = replace(counts, shift=-math.log(1.5))
    rows["until decided, 6 cells, ratio 1.5"] = UntilDecided([counts] + [faster] * 5, cost=20)
    for ratio, spread in (1, 0.03), (1, 0.3), (1.26, 0.03), (2, 0.1):
        rows[f"N50, ratio {ratio}, scale {spread}"] = Capacities(ratio, spread)
    return rows


def measure(name: str, studies: int) -> Rates:
    """One scenario's rates over so many simulated studies; NaN where one does not apply."""
    rates = scenarios()[name].run(studies, np.random.default_rng(zlib.crc32(name.encode())))
    return {column: rates.get(column, math.nan) for column in COLUMNS}


def main() -> None:
    """Prints the table, or the rows that the command line names."""
    rows = scenarios()
    arguments = chosen(__doc__, rows, 4000)
    for name in arguments.scenarios:
        rates = measure(name, math.ceil(arguments.repetitions / rows[name].cost))
        print_row(name, rates, heading=name == arguments.scenarios[0])


if __name__ == "__main__":
    main()
