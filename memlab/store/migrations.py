"""Brings what earlier releases stored up to today's format, as it is read.

Format 1 has no checksums, so its files are checked by what they say. Formats 1 to 3 have no ledger,
so each trial's run and role are worked out from its seed, size, rate and budget. These rules are
frozen: they describe the searches as they were then, and do not follow changes to today's.
"""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, count, pairwise
from typing import Any

import numpy as np

from memlab.analysis.placement import next_size
from memlab.measure import Measure, accuracy, training_loss, validation_loss
from memlab.store.checks import require
from memlab.store.trial import (
    BUDGETS,
    SPLITS,
    TUNING_SEED,
    Manifest,
    Run,
    Trace,
    Trial,
    TrialSpec,
    crossings,
)

BLOCK = 10_000  # seeds for each run of a capacity study, and each stage of a sweet-spot search
DOUBLED_SEEDS, OVERLOAD_SEEDS = 3_000, 6_000  # where they start, in a capacity run's block
OTHER_MEASURES = {
    "damage": Measure("damage", "ratio", "lower"),
    "text_damage": Measure("text_damage", "ratio", "lower", "damage on your text"),
    "new_loss": Measure("new_loss", "loss", "lower", "loss on the new set"),
}


# Single files


def upgraded_job(record: dict[str, Any], version: int, name: str) -> dict[str, Any]:
    """The fields of a job's file in today's form. `name` is the file's."""
    if version < 3 and record.get("command"):
        words, config_dir = shlex.split(record["command"])[3:], None
        if "--config-dir" in words:
            *words, _, config_dir = words
        overrides = dict(word.split("=", 1) for word in words)
        record["command"] = {"overrides": overrides, "config_dir": config_dir}
    if version < 4:
        record["study"] = record.get("study") or record["recipe"]["stop"]["name"]
        record["largest_size"] = record.pop("room", None)
        record["in_rounds"] = record["study"] == "sweet_spot"
        # Such a search picked and tested its sizes on the same seeds, so it is read as a grid.
        if record.pop("pooled_search", version == 2) and record["in_rounds"]:
            record |= {"study": "crossing", "finished": True}
    if version == 1:
        _check_job(Manifest(**record), name)
    return record


def upgraded_trial(trial: Trial, version: int) -> Trial:
    """Returns a trial that was stored in format `version` in today's form."""
    if version == 1:
        _check_trial(trial)
    for band in trial.final.get("recall", ()):
        if "to" not in band:  # it runs up to the next power of two
            band |= {"group": "", "frequency": band["from"], "to": max(2 * band["from"] - 1, 0)}
    if version < 5:
        _add_counts(trial.final.get("recall", []))
        trial = replace(trial, measures=declarations(trial))
    return trial


def has_only_raw_bits(job: Manifest, trials: Sequence[Trial]) -> bool:
    """Says whether a bits study has trials of format 3, which kept no calibrated code length."""
    return job.study == "bits" and not all(trial.is_calibrated for trial in trials)


def _add_counts(bands: list[dict[str, Any]]) -> None:
    """Gives a trial's bands of recall their `count` in the user's file, where that was kept.

    Their `frequency` was that count, unless there were so many counts that it was the times seen.
    """
    are_whole = all(float(band["frequency"]).is_integer() for band in bands)
    are_times_seen = all(band["frequency"] == band["from"] for band in bands)
    if are_whole and not are_times_seen:
        for band in bands:
            band["count"] = int(band["frequency"])


def declarations(trial: Trial) -> dict[str, Measure]:
    """Declares the measures of a trial of formats 1 to 4, which stored only their names."""
    of_metrics = {column for metric in trial.metrics.values() for column in metric["columns"]}
    declared = {}
    for name in trial.curve:
        split, _, group = name.partition("_")
        if name == "val_loss" and "val_loss" in trial.metrics:
            declared[name] = validation_loss(_examples_scored(trial, "val"))
        elif name in of_metrics:
            declared[name] = Measure(name)
        elif name == "loss":
            declared[name] = training_loss(_examples_scored(trial, "train"))
        elif split in SPLITS:
            declared[name] = accuracy(split, _examples_scored(trial, name), group or None)
        elif name in ("old", "new"):
            examples = _examples_scored(trial, name)
            declared[name] = Measure(name, "accuracy", "higher", f"{name} recall", examples)
        elif name in OTHER_MEASURES:
            declared[name] = OTHER_MEASURES[name]
    return declared


def _examples_scored(trial: Trial, name: str) -> int:
    """Returns how many examples an accuracy in an earlier format's curve was measured on.

    Where that was not stored, it is the fewest examples that could give all of the curve's values.
    """
    recipe, size = trial.spec.recipe, trial.spec.size
    if counted := trial.final.get("counts", {}).get(name):
        return int(counted)
    if name in ("train", "suffix", "old"):
        is_sampled = recipe["stop"]["name"] == "crossing"
        return int(min(size, recipe["stop"]["train_sample"])) if is_sampled else size
    if name == "val" and (recipe["task"].get("held_out") or 0) >= 1:
        return int(recipe["task"]["held_out"])
    values = [value for value in trial.curve.get(name, ()) if value is not None]
    return round(1 / np.diff(np.unique(np.round([0, 1, *values], 9))).min())


def _check_job(job: Manifest, name: str) -> None:
    """Checks a job's file against its own name, and its settings against its recipe."""
    require(job.name == name, "it holds another job")
    require(job.study in ("threshold", "capacity", "crossing"), "no such study")
    for group in ("model", "task", "protocol"):
        settings, recipe = job.group(group), job.recipe[group]
        plain = [key for key in settings if isinstance(recipe.get(key), int | float | str)]
        require(all(settings[key] == recipe[key] for key in plain), "its settings disagree")


def _check_trial(trial: Trial) -> None:
    """Checks that the curve is whole, and that the outcome is the one that it leads to."""
    curve, stop = trial.curve, trial.spec.recipe["stop"]
    updates = curve["updates"]
    require(updates and {len(column) for column in curve.values()} == {len(updates)}, "short curve")
    require({"epochs", "loss", "train"} <= curve.keys(), "its curve lacks a measure")
    require(all(a < b for a, b in pairwise([0, *updates])), "its updates are out of order")
    shares = [value for split in SPLITS for value in curve.get(split, ())]
    require(min(shares) >= 0 and max(shares) <= 1, "an accuracy is not a share")
    require(all(loss >= 0 for loss in curve["loss"][:-1]), "a loss is not a number")
    require(trial.parameters > 0 and trial.seconds >= 0, "bad counts")
    require(updates[-1] <= trial.budget, "it runs beyond its budget")
    if curve["loss"][-1] is None:
        outcome = "diverged"
    elif "fit_accuracy" in stop and curve["train"][-1] >= stop["fit_accuracy"]:
        outcome = "fitted"
    elif stop.get("stop_at") and all(
        max(curve[split]) >= stop["stop_at"] for split in SPLITS if split in curve
    ):
        outcome = "crossed"
    elif updates[-1] < trial.budget and trial.spec.protocol["plateau_patience"]:
        outcome = "plateau"
    else:
        outcome = "budget" if updates[-1] == trial.budget else "unfinished"
    require(trial.outcome == outcome, "its outcome does not follow from its curve")


# The trials of a run


def trace_of(job: Manifest, run: Run, trials: Sequence[Trial]) -> Trace:
    """The run that a job's study would have made of these trials, which have its recipe."""
    tuning, rate = _tuning(job, run, trials)
    own = {t.spec.name: t for t in trials if t.spec.seed < TUNING_SEED}
    size = run.size or job.settings.get("study.first_size", 1)
    first = TrialSpec(job.recipe, size, run.seed).with_protocol(lr=rate)
    if job.study not in ("threshold", "capacity"):
        trial = own.get(first.name)
        found = Trace(run, [trial] if trial else [], None if trial else first, tuning)
        start = first.second_stage and own.get(first.first_stage.name)
        return replace(found, first_stages=[start] if start else [])

    search = _bisection if job.study == "threshold" else _chains
    probes, missing = search(job.group("study"), first, own, [])
    if missing or not job.settings.get("protocol.double_budget"):
        return Trace(run, probes, missing, tuning)
    twice = {key: 2 * first.protocol[key] for key in BUDGETS if first.protocol[key]}
    doubled, missing = search(job.group("study"), first.with_protocol(**twice), own, probes)
    return Trace(run, probes, missing, tuning, doubled)


def _tuning(job: Manifest, run: Run, trials: Sequence[Trial]) -> tuple[list[Trial], float | None]:
    """The trials of the search for a rate, and the rate that it chose."""
    protocol = job.recipe["protocol"]
    if not (rates := job.settings.get("protocol.lr_search")):
        return [], protocol["lr"]
    alike = [t for t in trials if all(t.spec.protocol[key] == protocol[key] for key in BUDGETS)]
    tuning = [t for t in alike if t.spec.seed >= TUNING_SEED and t.spec.protocol["lr"] in rates]
    if job.study in ("threshold", "capacity"):
        return _climb(rates, job.settings["study.max_size"], tuning)
    size = job.settings["study.max_size"] if job.in_rounds else run.size
    tuning = sorted((t for t in tuning if t.spec.size == size), key=lambda t: t.spec.protocol["lr"])
    used = {t.spec.protocol["lr"] for t in alike if Run(t.spec.seed, t.spec.size) == run}

    def rank(rate: float) -> tuple[float, ...]:
        own = [trial for trial in tuning if trial.spec.protocol["lr"] == rate]
        loss = sum(math.inf if t.last("loss") is None else t.last("loss") for t in own)
        if not (levels := job.settings.get("study.levels")):
            return (loss,)
        split = "val" if "val" in own[0].curve else "train"
        rows = (row for t in own for row in crossings(t.curve, [max(levels)]))
        speed = sum(1 / r["updates"] for r in rows if r["split"] == split and not r["censored"])
        return -speed, -sum(max(trial.curve[split]) for trial in own), loss

    tried = sorted({trial.spec.protocol["lr"] for trial in tuning} & used)
    return tuning, min(tried, key=rank, default=None)


def _climb(
    rates: list[float], largest: int, stored: Sequence[Trial]
) -> tuple[list[Trial], float | None]:
    """The rate search of a threshold or capacity study, whose sizes grew while a rate fitted."""
    by_place = {(t.spec.size, t.spec.seed, rates.index(t.spec.protocol["lr"])): t for t in stored}

    def rank(trial: Trial) -> tuple[int, float]:
        if trial.outcome == "diverged":
            return 2, trial.spec.protocol["lr"]
        return (0, trial.last("updates")) if trial.fitted else (1, trial.last("loss"))

    trials, best, size = list[Trial](), len(rates) // 2, min(16, largest)
    for seed in count(TUNING_SEED):
        tried, wanted = dict[int, Trial](), [best]
        while wanted := [i for i in wanted if 0 <= i < len(rates) and i not in tried]:
            if any((size, seed, i) not in by_place for i in wanted):
                return [*trials, *tried.values()], None
            tried |= {i: by_place[size, seed, i] for i in wanted}
            best = min(tried, key=lambda i: rank(tried[i]))
            wanted = [] if tried[best].fitted else [best - 1, best + 1]
        trials += tried.values()
        if not tried[best].fitted or size == largest:
            break
        size = min(-(-size * 7 // 5), largest)
    return trials, rates[best]


Found = tuple[list[Trial], TrialSpec | None]  # a search's trials, and the one that it lacks


def _bisection(
    study: dict[str, Any], first: TrialSpec, own: dict[str, Trial], _: list[Trial]
) -> Found:
    """A threshold search: the size doubles until one fails, and then the gap is halved."""
    trials: list[Trial] = []
    low, high = 0, None
    while low < study["max_size"] if high is None else high - low > study["resolution"]:
        size = (low + high) // 2 if high else min(2 * low or first.size, study["max_size"])
        trial = own.get((spec := replace(first, size=size)).name)
        if trial and trial.outcome == "budget" and study.get("rerun_epochs"):
            trials.append(trial)
            trial = own.get((spec := spec.with_protocol(max_epochs=study["rerun_epochs"])).name)
        if not trial:
            return trials, spec
        trials.append(trial)
        low, high = (size, high) if trial.fitted else (low, size)
    return trials, None


def _chains(
    study: dict[str, Any], first: TrialSpec, own: dict[str, Trial], earlier: list[Trial]
) -> Found:
    """A capacity search, whose trials took their seeds in order. `earlier` is what it repeats."""
    trials: list[Trial] = []
    base, start, largest = first.seed * BLOCK, first.size, study["max_size"]

    def centre(some: Sequence[Trial]) -> int:
        placed = [(t.spec.size, t.fitted) for t in some if t.spec.seed < base + OVERLOAD_SEEDS]
        return next_size(placed, start, largest)

    def stored(seed: int, near: float) -> Trial | None:
        """The trial with this seed. Only where several jobs have one does its size matter."""
        found = [t for t in own.values() if t.spec.seed == seed and t.spec.size <= largest]
        found = [trial for trial in found if trial.spec.protocol == first.protocol]
        return min(found, key=lambda t: abs(math.log(t.spec.size / near)), default=None)

    start, wanted = (centre(earlier), study["trials"] // 2) if earlier else (start, study["trials"])
    for seed in count(base + DOUBLED_SEEDS * bool(earlier)):
        turns = (a.fitted != b.fitted or a.spec.size == b.spec.size for a, b in pairwise(trials))
        if len(trials) - next((n for n, turn in enumerate(turns) if turn), len(trials)) >= wanted:
            break
        if not (trial := stored(seed, size := centre(trials))):
            return trials, replace(first, size=size, seed=seed)
        trials.append(trial)
    beyond = {min(round(factor * centre(trials)), largest) for factor in study["overload"] or ()}
    for seed, size in enumerate([] if earlier else sorted(beyond), base + OVERLOAD_SEEDS):
        if not (trial := stored(seed, size)):
            return trials, replace(first, size=size, seed=seed)
        trials.append(trial)
    return trials, None


# The runs of a job


def with_runs(job: Manifest, trials: Sequence[Trial]) -> Manifest:
    """The job with the runs that it asked for, and with the choices of a sweet-spot search."""
    if not job.in_rounds:
        return replace(job, asked=[[run.seed, run.size] for run in job.runs])
    least, largest = job.settings["study.min_size"], job.settings["study.max_size"]
    places = {Run(t.spec.seed, t.spec.size) for t in trials if least <= t.spec.size <= largest}
    found = (trace_of(job, run, trials).trials for run in sorted(places) if run.seed < TUNING_SEED)
    own = {(t.spec.size, t.spec.seed): t for some in found for t in some}
    if job.study != "sweet_spot":
        return replace(job, asked=[[seed, size] for size, seed in own])
    return _search(job, own)


def _search(job: Manifest, trials: dict[tuple[int, int], Trial]) -> Manifest:
    """A sweet-spot search, as far as its whole rounds go, and the trials of an unfinished one."""
    from memlab.analysis.findings import Findings, times_of  # it imports SciPy

    study, largest = job.group("study"), job.settings["study.max_size"]
    times = {
        at: times_of(crossings(t.curve, study["levels"]), t.budget) for at, t in trials.items()
    }
    found = Findings(times, largest, job.settings["protocol.eval_every"], [], {})
    whole, partial, rivals = _pilot(found, study["min_size"])
    tests = [at for at in trials if at[1] // BLOCK == 1 and not partial]
    located = sorted(
        (at for at in trials if at[1] // BLOCK == 2 and not partial), key=lambda at: at[1]
    )
    if tests and not located:  # each of the largest size's seeds has its pair
        pair = largest, *rivals[:1]
        paired = next(n for n in count(BLOCK) if any((size, n) not in trials for size in pair))
        if paired < (asked := max(BLOCK + 4, *(seed + 1 for size, seed in tests if size in pair))):
            first = paired if paired >= BLOCK + 4 else BLOCK
            partial = [(size, seed) for size in pair for seed in range(first, asked)]
    if study["all_claims"] and tests:  # it gave further sizes a pilot
        top = 2 * max((size for size, _ in tests if size < largest), default=0)
        whole += [at for at in trials if at[1] < 2 and at not in whole and at[0] <= top]
    rounds = len(located) // 4 * 4
    whole += [at for at in tests if at not in partial] + located[:rounds]
    partial += located[rounds:]

    found = replace(found, runs={at: times[at] for at in whole}, rivals=rivals)
    # A search stops short of its limit by up to a round.
    near_limit = len(whole) >= 0.75 * study["max_trials"]
    at_limit = len(whole) + 4 > study["max_trials"] and not job.max_seeds
    choices = {
        "rivals": rivals,
        "further": _further(found) if study["all_claims"] else {},
        "needed": max(len(whole), study["max_trials"]) + 1 if near_limit and not partial else None,
        "complete": len(whole),
    }
    finished = not partial and (at_limit or bool(located and not study["all_claims"]))
    runs = [[seed, size] for size, seed in whole + partial]
    return replace(job, asked=runs, choices=choices, finished=finished)


Places = list[tuple[int, int]]  # the size and the seed of some trials


def _pilot(stored: Any, least: int) -> tuple[Places, Places, list[int]]:
    """The pilot's whole rounds, any unfinished one, and the sizes in the order that it liked them.

    `stored` is the `Findings` of all the trials, some of which a grid may have asked for.
    """
    largest, asked = stored.largest, list[tuple[int, int]]()
    sizes = {digit * 10**power for power in range(len(str(largest))) for digit in (1, 2, 5)}
    inner = {size for size in sizes if 6 * least <= 5 * size and 6 * size <= 5 * largest}
    rungs = sorted({least, largest, *inner}, reverse=True)
    while True:
        known = replace(stored, runs={at: stored.runs[at] for at in asked})
        tried = [size for size in rungs if (size, 0) in asked]
        crossed = [
            s for s in tried if any(not stored.runs[s, n].val.censored for n in known.seeds(s, 0))
        ]
        wanted = [(size, 0) for size in rungs[len(tried) :][:3]]
        if not wanted or (crossed and crossed[-1] != tried[-1]):
            weights = np.array([len(known.seeds(size, 0)) * (size in crossed) for size in tried])
            speeds = np.array([1 / known.pilot_time("val", size) for size in tried])
            near = sum(np.eye(len(tried), k=k) / (1 + abs(k)) for k in (-1, 0, 1))
            speed = dict(
                zip(tried, near @ (weights * speeds) / np.maximum(near @ weights, 1), strict=True)
            )
            apart = [size for size in tried if 1.5 * size <= largest] or tried[1:]
            ranked = sorted({*apart} & {*crossed}, key=lambda size: (-round(speed[size], 12), size))
            below = rungs[rungs.index(crossed[-1]) + 1 :][:1] if crossed else []
            wanted = [(size, seed) for size in {*below, *ranked[:3]} for seed in (0, 1)]
            if not (wanted := sorted({*wanted} - {*asked})):
                return asked, [], (ranked or apart[:1]) if crossed else []
        if any(at not in stored.runs for at in wanted):
            return asked, wanted, []
        asked += wanted


def _further(found: Any) -> dict[str, list[int]]:
    """The sizes of the two further claims, from among those that have test seeds."""
    if not (fastest := found.fastest):
        return {}
    from memlab.analysis.findings import critical_size

    (_, low, high), further = critical_size(found.runs, fastest, tail=0.025), {}
    largest = found.largest
    sizes = sorted({size for size, seed in found.runs if seed // BLOCK == 1})
    edge = min((size for size in sizes if size >= (high if low else 0)), default=largest)
    if edge < largest:
        beyond = min((size for size in sizes if size >= 2 * edge), default=largest)
        further["val"] = [edge, fastest if fastest > edge else beyond]
    rose = (size for (size, seed), run in found.runs.items() if seed < 2 and run.rose)
    top = max(edge, 2 * min(rose, default=edge))
    band = [size for size in sizes if size <= top and found.seeds(size, 0)]
    if pairs := [*combinations(band, 2)]:
        time = {size: found.pilot_time("train", size) for size in band}
        further["train"] = [*max(pairs, key=lambda pair: time[pair[0]] / time[pair[1]])]
    return further
