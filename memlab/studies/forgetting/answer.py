"""The tables and sentences of a forgetting study: what was kept, for how long, and at what cost."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from memlab.analysis.effects import MOST_CENSORED, Sample, mean_interval
from memlab.answers.information import new_bits
from memlab.answers.labels import labels
from memlab.answers.pairs import superseded
from memlab.answers.statements import (
    Aside,
    Caution,
    Measure,
    Need,
    Panel,
    Statement,
    Wording,
    about,
    display_columns,
    limits,
    listed,
    number,
    percent,
    span,
)
from memlab.answers.tables import BUDGET_SETTINGS, Configuration, Row, Tables, curve_table
from memlab.errors import counted
from memlab.store.trial import Manifest, Trial
from memlab.studies.final.answer import FALL, final_table
from memlab.studies.forgetting import GONE, recall_at

LEARNED = 0.9  # the recall from which the new set counts as learned
MOST_TOLD = 3  # combinations that get a sentence each; of more, the worst and the best do
CENSORED = {"half_life": "censored", "new_learned_after": "new_censored"}
WORDINGS = {
    "old": Wording(
        "keep", "more of the old set", "less of the old set", "the most of the old set",
        "as much of the old set", "the old recall", title="old recall at the end",
    ),
    "half_life": Wording(
        "forget", "more slowly", "faster", "most slowly", "as fast", "the half-life",
        title="half-life in updates",
    ),
    "new": Wording(
        "learn", "more of the new set", "less of the new set", "the most of the new set",
        "as much of the new set", "the new recall", title="new recall at the end",
    ),
    "new_learned_after": Wording(
        "learn the new set", "later", "sooner", "soonest", "as soon", "the updates",
        title=f"updates to {LEARNED:.0%} new recall", lower_is_better=True,
    ),
}  # fmt: skip


def tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    if trials := configuration.trials:
        yield "curves", (curves := curve_table(trials))
        yield "final", pd.concat(final_table(curves, measure) for measure in ("old", "new"))
        yield "forgetting", pd.DataFrame(_run(configuration.manifest, trial) for trial in trials)


def _run(job: Manifest, trial: Trial) -> Row:
    """A row of `forgetting`. It says nothing of the loss of an old set that was never learned."""
    curve, size = trial.curve, trial.spec.size
    updates, old, guessing = curve["updates"], curve["old"], curve["guessing"][0]
    learned = guessing < old[0] >= recall_at(0.5, 1, guessing)
    half_life, censored = _falls_to(recall_at(0.5, old[0], guessing), updates, old)
    new_time, new_censored = _falls_to(-LEARNED, updates, [-value for value in curve["new"]])
    gone = [n for n, value in enumerate(old) if value <= recall_at(GONE, old[0], guessing)]

    def bits(point: int) -> float:
        whole, length = new_bits(job, size, trial.final), curve["calibrated_length"][point]
        return math.nan if None in (whole, length) else max(whole - length, 0)

    at_switch = bits(0) if learned and bits(0) else math.nan
    return {
        "size": size,
        "seed": trial.spec.seed,
        "half_life": half_life if learned else math.nan,
        "censored": learned and censored,
        "old_bits_kept": bits(-1) / at_switch,
        "gone_after": updates[gone[0]] if learned and gone else math.nan,
        "old_bits_when_gone": bits(gone[0]) / at_switch if gone else math.nan,
        "old_learned": learned,
        "old_at_switch": old[0],
        "old_lowest": min(old),
        "old": old[-1],
        "guessing": guessing,
        "new": curve["new"][-1],
        "new_learned_after": new_time,
        "new_censored": new_censored,
    }


def _falls_to(level: float, updates: Sequence[int], values: Sequence[float]) -> tuple[float, bool]:
    """When a curve first falls to a level, on a line between its evaluations; and if it never does.

    In that case the time is that of its end.
    """
    if not (n := next((n for n, value in enumerate(values) if value <= level), None)):
        return (updates[-1], True) if n is None else (0, False)
    part = (values[n - 1] - level) / (values[n - 1] - values[n])
    return round(updates[n - 1] + part * (updates[n] - updates[n - 1]), 2), False


def tracked(configuration: Configuration) -> Row:
    rows = [_run(configuration.manifest, trial) for trial in configuration.trials]
    return {f"size_{r['size']}/seed_{r['seed']}/{key}": r[key] for r in rows for key in WORDINGS}


def panels(results: Tables) -> Iterator[Panel]:
    runs = {(t.spec.size, t.spec.seed) for c in results.configurations.values() for t in c.trials}
    for size, seed in sorted(runs):
        series, title = f"size_{size}/seed_{seed}", f"Recall, N = {size}, seed {seed}"
        yield Panel("Forgetting", title, f"{series}/updates", (f"{series}/old", f"{series}/new"))


def named_runs(results: Tables) -> pd.DataFrame:
    """The rows of `forgetting` that no later command replaces, each with its combination's name."""
    runs = results.measured["forgetting"]
    runs = runs[~runs["configuration"].isin(superseded(results))]
    names = runs["configuration"].map(labels(results.settings.loc[runs["configuration"].unique()]))
    if runs["size"].nunique() > 1:
        names = (names + ", N = " + runs["size"].map(number)).str.removeprefix(", ")
    return runs.assign(name=names)


def sample(runs: pd.DataFrame, measure: str) -> Sample:
    """One combination's seeds. A recall's step is taken as that of the old set."""
    if measure in CENSORED:
        return Sample.of(runs[measure], runs[CENSORED[measure]], runs["seed"], times=True)
    return Sample.of(runs[measure], False, runs["seed"], 1 / runs["size"].iloc[0], shares=True)


def measures(results: Tables) -> Iterator[Measure]:
    """Each set's recall at the end, and its time. Of the two, one that can differ is asked about.

    So it is the half-life if no combination keeps anything, and the new set's time if all have one.
    """
    if "forgetting" not in results.measured:
        return
    runs = named_runs(results).query("old_learned")
    most = runs.groupby("name")[["old", "guessing", "new_censored"]].mean().max()
    asked = ["old" if most["old"] > most["guessing"] + FALL else "half_life"]
    asked += ["new" if most["new_censored"] > MOST_CENSORED else "new_learned_after"]
    for name, wording in WORDINGS.items():
        for key, own in runs.groupby("configuration", sort=False):
            samples = {size: sample(part, name) for size, part in own.groupby("size")}
            yield Measure(
                key, name, samples, wording, is_asked=name in asked,
                compares_sizes=len(samples) > 1, stands_alone=False,
            )  # fmt: skip


def describe(results: Tables) -> Iterator[Statement]:
    """Says what was known at the switch, how it was lost, and whether it was erased."""
    if "forgetting" not in results.measured:
        return
    every = named_runs(results)
    runs, failed = every[every["old_learned"]], every[~every["old_learned"]]
    if len(failed):
        yield from _never_learned(results, failed, len(runs))
    if runs.empty:
        return
    cells = dict(iter(runs.groupby("name", sort=False)))
    known = span(runs.groupby("name")["old_at_switch"].mean(), percent)
    guessing = runs["guessing"].mean()
    luck = f" (guessing gives {percent(guessing)})" if guessing > GONE else ""
    yield f"When the new set begins, the model recalls {known} of the old set{luck}."
    order = runs.groupby("name")[["old", "half_life"]].mean().round(2)
    worst, *_, best = [*order.sort_values(["old", "half_life"]).index] * 2
    told = cells if len(cells) <= MOST_TOLD else [worst, best]
    yield from (about(name, _story(results, cells[name])) for name in told)
    yield from _erased_or_hidden(cells)
    columns = {"combination": [name or "-" for name in cells]}
    for title, text in {
        "old before": lambda own: percent(own["old_at_switch"].mean()),
        "half-life": lambda own: _time(own, "half_life"),
        "old after": lambda own: percent(own["old"].mean()),
        "old bits kept": lambda own: percent(own["old_bits_kept"].mean()),
        "new after": lambda own: percent(own["new"].mean()),
        f"new at {LEARNED:.0%}": lambda own: _time(own, "new_learned_after"),
    }.items():
        columns[title] = [*map(text, cells.values())]
    yield display_columns("Recall before and after the new set, and times in updates", columns)


def _never_learned(results: Tables, failed: pd.DataFrame, others: int) -> Iterator[Statement]:
    text = f"recalled {span(failed['old_at_switch'], percent)} of it"
    if others:
        where = f" ({names})" if (names := listed([*failed["name"].unique()])) else ""
        many = counted(len(failed), "run")
        yield Caution(
            f"The old set was never learned in {many}{where}, left out here: the model {text}."
        )
    else:
        yield f"The old set was never learned, so there was nothing to forget: the model {text}."
    for key, size in failed.groupby(["configuration", "size"]).groups:
        settings = results.configurations[key].manifest.settings
        longer = {name: 4 * settings[name] for name in BUDGET_SETTINGS if settings[name]}
        yield Need("level", ((key, size),), longer)


def _story(results: Tables, runs: pd.DataFrame) -> str:
    """What became of both sets in one combination."""
    anytime = results.configurations[runs["configuration"].iloc[0]].is_sequential
    kept, lowest, new = sample(runs, "old"), runs["old_lowest"].mean(), runs["new"].mean()
    low, high = mean_interval(kept, 1, anytime)
    left = percent(kept.value)
    if math.isfinite(low + high) and runs["old"].nunique() > 1:
        left += f" (95% interval {limits(low, high, percent)})"
    fall = f"halves after {_time(runs, 'half_life')} updates"
    fall = "never halves" if runs["censored"].all() else fall
    dip = f", dips to {percent(lowest)}" if kept.value - lowest > FALL else ""
    learning = f"ends at {percent(new)}"
    if not runs["new_censored"].all():
        time = _time(runs, "new_learned_after")
        learning = f"reaches {LEARNED:.0%} after {time} updates and {learning}"
    return f"old recall {fall}{dip} and ends at {left}; new recall {learning}"


def _time(runs: pd.DataFrame, measure: str) -> str:
    times = sample(runs, measure)
    if times.censored.all():
        return f"over {number(times.value)}"
    return "at least " * bool(times.censored.any()) + number(times.value, int(times.value < 10))


def _erased_or_hidden(cells: dict[Any, pd.DataFrame]) -> Iterator[Aside]:
    """Says what share of the old bits outlasts recall, in the first combination that lost it."""
    for name, own in cells.items():
        if own["old_bits_when_gone"].notna().all():
            then, end = (percent(own[c].mean()) for c in ("old_bits_when_gone", "old_bits_kept"))
            when = f"when old recall is gone, after {number(own['gone_after'].mean())} updates"
            held = f"the model still holds {then} of the old set's bits, and at the end {end}"
            yield Aside(about(name, f"{when}, {held}"))
            return
