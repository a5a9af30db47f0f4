"""All that memlab knows of its earlier releases: their files, and the names of their trials.

What they stored is brought up to today's format as it is read. Formats 1 to 4 have no declarations
of their measures, so those are worked out from the names that each format used.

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


# The names of trials
#
# A change that makes only some trials train otherwise gives a new name to those alone, so that all
# the others are still reused. Each function takes a component's plain identity, and returns the one
# that names its trials.


def protocol_identity(identity: dict[str, Any], is_muon: bool) -> dict[str, Any]:
    """Marks the protocols whose trials train otherwise than in an earlier release."""
    identity = dict(identity)
    optimizer = identity.get("optimizer")
    if optimizer and (optimizer["source"] or is_muon):  # these are now built otherwise
        identity["optimizer"] = optimizer | {"revision": 2}
    if identity.get("rehearse"):  # it now takes in text that is related to the facts
        identity["rehearsal_revision"] = 2
    # The warm-up is now cut to half of the budget, and a full batch to the size of the set.
    if identity["max_updates"]:
        may_be_cut = identity["warmup_updates"] > identity["max_updates"] // 2
    else:
        has_full_batches = identity["last_batch"] == "full" and identity["batch_size"]
        may_be_cut = identity["warmup_updates"] or has_full_batches
    if may_be_cut:
        identity["revision"] = 2
    return identity


def hugging_face_identity(identity: dict[str, Any]) -> dict[str, Any]:
    """Marks the architectures that have unused weights, which were once counted as parameters."""
    identity = dict(identity)
    if identity.pop("unused", None):
        identity["revision"] += 1
    return identity


def users_task_identity(identity: dict[str, Any]) -> dict[str, Any]:
    """Adds a setting that is gone, but that every stored trial of a user's rule has in its name."""
    return identity | {"answer_vocabulary": None}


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
        _check_format_1_job(Manifest(**record), name)
    return record


def upgraded_trial(trial: Trial, version: int) -> Trial:
    """Returns a trial that was stored in format `version` in today's form."""
    if version == 1:
        _check_format_1_trial(trial)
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


def _check_format_1_job(job: Manifest, name: str) -> None:
    """Checks a job's file against its own name, and its settings against its recipe."""
    require(job.name == name, "it holds another job")
    require(job.study in ("threshold", "capacity", "crossing"), "no such study")
    for group in ("model", "task", "protocol"):
        settings, recipe = job.group(group), job.recipe[group]
        plain = [key for key in settings if isinstance(recipe.get(key), int | float | str)]
        require(all(settings[key] == recipe[key] for key in plain), "its settings disagree")


def _check_format_1_trial(trial: Trial) -> None:
    """Raises ValueError if a trial's curve is cut or out of range, or gives another outcome."""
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
    """Returns the run that a job's study would have made of these trials, which have its recipe."""
    tuning, rate = _tuning(job, run, trials)
    by_name = {trial.spec.name: trial for trial in trials if trial.spec.seed < TUNING_SEED}
    size = run.size or job.settings.get("study.first_size", 1)
    first = TrialSpec(job.recipe, size, run.seed).with_protocol(lr=rate)
    if job.study not in ("threshold", "capacity"):
        first_stages = []
        if first.second_stage and first.first_stage.name in by_name:
            first_stages = [by_name[first.first_stage.name]]
        if first.name in by_name:
            return Trace(run, [by_name[first.name]], None, tuning, first_stages=first_stages)
        return Trace(run, [], first, tuning, first_stages=first_stages)

    search = _bisection if job.study == "threshold" else _capacity_search
    probes, missing = search(job.group("study"), first, by_name, [])
    if missing or not job.settings.get("protocol.double_budget"):
        return Trace(run, probes, missing, tuning)
    twice = {key: 2 * first.protocol[key] for key in BUDGETS if first.protocol[key]}
    doubled, missing = search(job.group("study"), first.with_protocol(**twice), by_name, probes)
    return Trace(run, probes, missing, tuning, doubled)


def _tuning(job: Manifest, run: Run, trials: Sequence[Trial]) -> tuple[list[Trial], float | None]:
    """Returns the trials of a run's search for a learning rate, and the one that it chose."""
    protocol, rates = job.recipe["protocol"], job.settings.get("protocol.lr_search")
    if not rates:
        return [], protocol["lr"]
    alike = [t for t in trials if all(t.spec.protocol[key] == protocol[key] for key in BUDGETS)]
    tuning = [t for t in alike if t.spec.seed >= TUNING_SEED and t.spec.protocol["lr"] in rates]
    if job.study in ("threshold", "capacity"):
        return _climb(rates, job.settings["study.max_size"], tuning)
    size = job.settings["study.max_size"] if job.in_rounds else run.size
    tuning = sorted((t for t in tuning if t.spec.size == size), key=lambda t: t.spec.protocol["lr"])
    used = {t.spec.protocol["lr"] for t in alike if Run(t.spec.seed, t.spec.size) == run}

    def rank(rate: float) -> tuple[float, ...]:
        """A sort key: the speed to the highest level if there is one, then accuracy and loss."""
        at_rate = [trial for trial in tuning if trial.spec.protocol["lr"] == rate]
        loss = sum(math.inf if t.last("loss") is None else t.last("loss") for t in at_rate)
        levels = job.settings.get("study.levels")
        if not levels:
            return (loss,)
        split = "val" if "val" in at_rate[0].curve else "train"
        rows = (row for trial in at_rate for row in crossings(trial.curve, [max(levels)]))
        speed = sum(1 / r["updates"] for r in rows if r["split"] == split and not r["censored"])
        return -speed, -sum(max(trial.curve[split]) for trial in at_rate), loss

    tried = sorted({trial.spec.protocol["lr"] for trial in tuning} & used)
    return tuning, min(tried, key=rank, default=None)


def _climb(
    rates: list[float], largest: int, stored: Sequence[Trial]
) -> tuple[list[Trial], float | None]:
    """Follows a threshold or capacity study's search for a learning rate through stored trials.

    It was a hill climb over `rates`, at sizes that grew up to `largest` while the best one fitted.
    Returns its trials, and the learning rate that it chose; None if it was unfinished.
    """
    by_place = {(t.spec.size, t.spec.seed, rates.index(t.spec.protocol["lr"])): t for t in stored}

    def rank(trial: Trial) -> tuple[int, float]:
        if trial.outcome == "diverged":
            return 2, trial.spec.protocol["lr"]
        return (0, trial.last("updates")) if trial.fitted else (1, trial.last("loss"))

    trials: list[Trial] = []
    best = len(rates) // 2
    size = min(16, largest)
    for seed in count(TUNING_SEED):
        tried: dict[int, Trial] = {}
        wanted = [best]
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


Search = tuple[list[Trial], TrialSpec | None]  # its trials, and the one that it lacks


def _bisection(
    study: dict[str, Any], first: TrialSpec, stored: dict[str, Trial], earlier: list[Trial]
) -> Search:
    """Follows a threshold search: the size doubles until one fails, and then the gap is halved.

    Args:
        study: The study's settings.
        first: The search's first trial.
        stored: The trials that it may have made, by name.
        earlier: Not used, since a repeat with twice the budget started anew.
    """
    trials: list[Trial] = []
    fitted, failed = 0, None
    while fitted < study["max_size"] if failed is None else failed - fitted > study["resolution"]:
        doubled = min(2 * fitted or first.size, study["max_size"])
        spec = replace(first, size=(fitted + failed) // 2 if failed else doubled)
        trial = stored.get(spec.name)
        if trial and trial.outcome == "budget" and study.get("rerun_epochs"):
            trials.append(trial)
            spec = spec.with_protocol(max_epochs=study["rerun_epochs"])
            trial = stored.get(spec.name)
        if not trial:
            return trials, spec
        trials.append(trial)
        if trial.fitted:
            fitted = spec.size
        else:
            failed = spec.size
    return trials, None


def _capacity_search(
    study: dict[str, Any], first: TrialSpec, stored: dict[str, Trial], earlier: list[Trial]
) -> Search:
    """Follows a capacity search, whose trials took their seeds in order from the run's block.

    Args:
        study: The study's settings.
        first: The search's first trial.
        stored: The trials that it may have made, by name.
        earlier: The search that this one repeats with twice the budget, if it is such a repeat.
    """
    first_seed, largest = first.seed * BLOCK, study["max_size"]
    start = first.size

    def centre(trials: Sequence[Trial]) -> int:
        """The size at which the search would place its next trial."""
        placed = [t for t in trials if t.spec.seed < first_seed + OVERLOAD_SEEDS]
        return next_size([(trial.spec.size, trial.fitted) for trial in placed], start, largest)

    def with_seed(seed: int, size: float) -> Trial | None:
        """The trial with this seed. Only where several jobs have one does its size matter."""
        matches = [t for t in stored.values() if t.spec.seed == seed and t.spec.size <= largest]
        matches = [trial for trial in matches if trial.spec.protocol == first.protocol]
        return min(matches, key=lambda t: abs(math.log(t.spec.size / size)), default=None)

    wanted, seeds = study["trials"], count(first_seed)
    if earlier:
        start = centre(earlier)
        wanted, seeds = study["trials"] // 2, count(first_seed + DOUBLED_SEEDS)
    trials: list[Trial] = []
    for seed in seeds:
        # The first trials only doubled or halved toward N50, and did not count.
        turns = (a.fitted != b.fitted or a.spec.size == b.spec.size for a, b in pairwise(trials))
        approach = next((step for step, turned in enumerate(turns) if turned), len(trials))
        if len(trials) - approach >= wanted:
            break
        size = centre(trials)
        if not (trial := with_seed(seed, size)):
            return trials, replace(first, size=size, seed=seed)
        trials.append(trial)
    if earlier:
        return trials, None
    overloads = {min(round(factor * centre(trials)), largest) for factor in study["overload"] or ()}
    for seed, size in enumerate(sorted(overloads), first_seed + OVERLOAD_SEEDS):
        if not (trial := with_seed(seed, size)):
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
    traces = [trace_of(job, run, trials) for run in sorted(places) if run.seed < TUNING_SEED]
    by_place = {(t.spec.size, t.spec.seed): t for trace in traces for t in trace.trials}
    if job.study != "sweet_spot":
        return replace(job, asked=[[seed, size] for size, seed in by_place])
    return _search(job, by_place)


def _search(job: Manifest, trials: dict[tuple[int, int], Trial]) -> Manifest:
    """Returns a sweet-spot job of format 3 with its runs and choices, from its trials.

    Its runs are its whole rounds, and then any unfinished one. `trials` are by size and seed.
    """
    from memlab.analysis.findings import Findings, times_of  # it imports SciPy

    study, largest = job.group("study"), job.settings["study.max_size"]
    times = {
        at: times_of(crossings(t.curve, study["levels"]), t.budget) for at, t in trials.items()
    }
    findings = Findings(times, largest, job.settings["protocol.eval_every"], [], {})
    whole, partial, rivals = _pilot(findings, study["min_size"])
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

    findings = replace(findings, runs={at: times[at] for at in whole}, rivals=rivals)
    # A search stops short of its limit by up to a round.
    near_limit = len(whole) >= 0.75 * study["max_trials"]
    at_limit = len(whole) + 4 > study["max_trials"] and not job.max_seeds
    choices = {
        "rivals": rivals,
        "further": _further(findings) if study["all_claims"] else {},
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
    largest = stored.largest
    asked: Places = []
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
            speed = _smoothed_speeds(known, tried, crossed)
            apart = [size for size in tried if 1.5 * size <= largest] or tried[1:]
            ranked = sorted({*apart} & {*crossed}, key=lambda size: (-round(speed[size], 12), size))
            below = rungs[rungs.index(crossed[-1]) + 1 :][:1] if crossed else []
            wanted = [(size, seed) for size in {*below, *ranked[:3]} for seed in (0, 1)]
            if not (wanted := sorted({*wanted} - {*asked})):
                return asked, [], (ranked or apart[:1]) if crossed else []
        if any(at not in stored.runs for at in wanted):
            return asked, wanted, []
        asked += wanted


def _smoothed_speeds(pilot: Any, sizes: list[int], crossed: list[int]) -> dict[int, float]:
    """Returns each size's speed in a pilot's `Findings`, averaged with its two neighbours'.

    A neighbour counts half, and a size that is not among those that `crossed` does not count.
    """
    weights = np.array([len(pilot.seeds(size, 0)) if size in crossed else 0 for size in sizes])
    speeds = np.array([1 / pilot.pilot_time("val", size) for size in sizes])
    kernel = sum(np.eye(len(sizes), k=k) / (1 + abs(k)) for k in (-1, 0, 1))
    smoothed = kernel @ (weights * speeds) / np.maximum(kernel @ weights, 1)
    return dict(zip(sizes, smoothed, strict=True))


def _further(findings: Any) -> dict[str, list[int]]:
    """Returns the sizes that a search's two further claims compared, given its `Findings`."""
    if not (fastest := findings.fastest):
        return {}
    from memlab.analysis.findings import critical_size

    _, low, high = critical_size(findings.runs, fastest)
    further = {}
    largest = findings.largest
    sizes = sorted({size for size, seed in findings.runs if seed // BLOCK == 1})
    edge = min((size for size in sizes if size >= (high if low else 0)), default=largest)
    if edge < largest:
        beyond = min((size for size in sizes if size >= 2 * edge), default=largest)
        further["val"] = [edge, fastest if fastest > edge else beyond]
    rose = (size for (size, seed), run in findings.runs.items() if seed < 2 and run.rose)
    top = max(edge, 2 * min(rose, default=edge))
    band = [size for size in sizes if size <= top and findings.seeds(size, 0)]
    if pairs := [*combinations(band, 2)]:
        time = {size: findings.pilot_time("train", size) for size in band}
        further["train"] = [*max(pairs, key=lambda pair: time[pair[0]] / time[pair[1]])]
    return further
