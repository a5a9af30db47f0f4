"""Brings what earlier releases stored up to today's format, as it is read.

Format 1 has no checksums, so its files are checked by what they say. Formats 1 to 3 have no ledger,
so each trial's run and role are worked out from its seed, size, rate and budget. These rules are
frozen: they describe the searches as they were then, and do not follow changes to today's.
"""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, count, pairwise
from typing import Any

from memlab.analysis.placement import next_size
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
    if version == 1:
        _check_trial(trial)
    for band in trial.final.get("recall", ()):
        if "to" not in band:  # it runs up to the next power of two
            band |= {"group": "", "frequency": band["from"], "to": max(2 * band["from"] - 1, 0)}
    return trial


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
    """The trials of the search for a rate, and the rate that the run was then trained at."""
    protocol = job.recipe["protocol"]
    if not (rates := job.settings.get("protocol.lr_search")):
        return [], protocol["lr"]
    alike = [t for t in trials if all(t.spec.protocol[key] == protocol[key] for key in BUDGETS)]
    alike = [trial for trial in alike if trial.spec.protocol["lr"] in rates]
    size = job.settings["study.max_size"] if job.in_rounds else run.size
    tuning = [t for t in alike if t.spec.seed >= TUNING_SEED and size in (None, t.spec.size)]
    tuning.sort(key=lambda trial: (trial.spec.seed, trial.spec.protocol["lr"]))
    used = {t.spec.protocol["lr"] for t in alike if t.spec.seed < TUNING_SEED}

    def merit(trial: Trial) -> tuple[Any, ...]:  # decides only if jobs have used several rates
        loss = trial.last("loss")
        return -trial.spec.size, trial.last("updates"), math.inf if loss is None else loss

    best = [trial.spec.protocol["lr"] for trial in sorted(tuning, key=merit)]
    if run.size:
        used = {t.spec.protocol["lr"] for t in alike if Run(t.spec.seed, t.spec.size) == run}
    return tuning, next((rate for rate in best if rate in used), None)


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
    if not job.in_rounds and (job.sizes or job.study != "custom"):
        return replace(job, asked=[[run.seed, run.size] for run in job.runs])
    study = job.group("study")
    places = {Run(t.spec.seed, t.spec.size) for t in trials if t.spec.seed < TUNING_SEED}
    if job.in_rounds:
        places = {run for run in places if study["min_size"] <= run.size <= study["max_size"]}
    if job.study == "sweet_spot":  # its pilot had two seeds
        places = {run for run in places if not 2 <= run.seed < BLOCK}
    found = (trace_of(job, run, trials).trials for run in sorted(places))
    own = [trial for some in found for trial in some]
    job = replace(job, asked=[[trial.spec.seed, trial.spec.size] for trial in own])
    if job.study == "sweet_spot":
        return replace(job, choices=_choices(job, own))
    return job


def _choices(job: Manifest, trials: Sequence[Trial]) -> dict[str, Any]:
    """Which sizes a search set against each other, from the seeds that each of them was given."""
    from memlab.analysis.findings import Findings, times_of

    study, largest = job.group("study"), job.settings["study.max_size"]
    runs = {
        (t.spec.size, t.spec.seed): times_of(crossings(t.curve, study["levels"]), t.budget)
        for t in trials
    }
    found = Findings(runs, largest, job.settings["protocol.eval_every"], [], {})
    tested = Counter(size for size, seed in runs if seed // BLOCK == 1)
    scanned = sorted(size for size, seed in runs if seed == 0 and size < largest)
    rungs = [size for size in scanned if str(size)[0] in "125" and not str(size)[1:].strip("0")]
    rungs += [size for size in scanned[:1] if size == study["min_size"] and size not in rungs]
    apart = [size for size in rungs if 1.5 * size <= largest] or rungs
    crossed = [s for s in apart if any(not runs[s, n].val.censored for n in found.seeds(s, 0))]
    crossed.sort(
        key=lambda size: (-min(tested[size], tested[largest]), found.pilot_time("val", size))
    )
    rivals = (crossed or sorted(apart)[-1:]) if tested else []

    further = {}
    found = replace(found, rivals=rivals)
    if study["all_claims"] and (fastest := found.fastest):
        _, low, high = found.critical
        sizes = sorted(tested)
        edge = min((size for size in sizes if size >= (high if low else 0)), default=largest)
        if edge < largest:
            beyond = min((size for size in sizes if size >= 2 * edge), default=largest)
            further["val"] = [edge, fastest if fastest > edge else beyond]
        start = min(
            (size for (size, seed), run in runs.items() if seed < 2 and run.rose), default=edge
        )
        band = [size for size in sizes if size <= max(edge, 2 * start) and found.seeds(size, 0)]
        if pairs := [*combinations(band, 2)]:
            time = {size: found.pilot_time("train", size) for size in band}
            further["train"] = [*max(pairs, key=lambda pair: time[pair[0]] / time[pair[1]])]
    # A search stops short of its limit by up to a round.
    cut_short = len(runs) >= 0.75 * study["max_trials"] or not tested
    needed = max(len(runs), study["max_trials"]) + 1 if cut_short else None
    return {"rivals": rivals, "further": further, "needed": needed, "complete": len(runs)}
