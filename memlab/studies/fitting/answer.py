"""What the threshold and capacity answers share, above all the diagnosis of what set a limit.

A measured limit may be the model's, or only the training recipe's: a trial that the plateau rule
stopped might have been fitted without it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from memlab.analysis import published
from memlab.answers.formatting import about, factor, listed, number
from memlab.answers.information import entropy, new_bits
from memlab.answers.labels import labels, setting_name, varying
from memlab.answers.statements import Aside, Changes, Display, Panel, display_columns
from memlab.answers.tables import (
    BUDGET_SETTINGS,
    Configuration,
    Row,
    Tables,
    curve_table,
)
from memlab.store.trial import Trial

DIMENSIONS = ("model.hidden_size", "model.d_ff", "model.num_layers", "model.num_heads")
PLAIN_MEASURES = {"updates", "epochs", "loss", "train", "tokens"}
FAILURES = ("plateau", "budget", "diverged")
CAUSES = (*FAILURES, "last_batch")
ENDED_BY = {
    "plateau": "the plateau rule ended",
    "budget": "the limit on training ended",
    "diverged": "divergence ended",
    "last_batch": "a very short last batch may have ended",
    "resolution": "study.resolution cut short",
}
MEASURES_THE_MODEL = "protocol=converged_short trains to convergence."
SHORT = 1 / 8  # of a full batch
SETTLED = 1.1  # if twice the budget gains no more than this, the budget did not set the answer


def diagnose(
    trials: Sequence[Trial],
    deciding: Sequence[Trial],
    doubling: float | None,
    limits: str = "",
    others: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Says why the failures at a limit failed, as the columns `set_by`, `warning` and `failed_*`.

    `deciding` are the failures next to the limit, and a cause counts if half of them have it.
    `doubling` is the factor that twice the budget gained, if that is known, and `limits` says how
    well. `others` are further causes, each with its warning.
    """

    def common(holds: Callable[[Trial], bool]) -> Trial | None:
        found = [trial for trial in deciding if holds(trial)]
        enough = found and 2 * len(found) >= len(deciding)
        return min(found, key=lambda trial: trial.spec.size) if enough else None

    causes = {}
    if trial := common(lambda t: t.outcome == "plateau"):
        used = trial.last("updates") / trial.budget
        causes["plateau"] = (
            f"the plateau rule stopped N={trial.spec.size} after {used:.0%} of its budget"
        )
    if trial := common(lambda t: t.outcome == "budget"):
        if doubling is None:
            causes["budget"] = (
                f"N={trial.spec.size} used up its budget and more might fit it{limits}"
            )
        elif doubling > SETTLED:
            causes["budget"] = f"twice the budget fits {doubling:.2f} times as many{limits}"
    if trial := common(lambda t: t.outcome == "diverged"):
        causes["diverged"] = f"N={trial.spec.size} diverged"
    if trial := common(lambda t: bool(_short_last_batch(t))):
        causes["last_batch"] = (
            f"N={trial.spec.size} ends each epoch on a batch of {_short_last_batch(trial)}"
        )
    causes |= others or {}
    return {
        **{f"failed_{name}": sum(t.outcome == name for t in trials) for name in FAILURES},
        "set_by": " ".join(causes),
        "warning": "; ".join(causes.values()),
    }


def _short_last_batch(trial: Trial) -> int:
    """The size of a very short last batch, or 0. Its few examples weigh as much as a full one."""
    protocol = trial.spec.protocol
    if protocol["batch_size"] is None:
        return 0
    full, rest = divmod(trial.spec.size, protocol["batch_size"])
    short = protocol["last_batch"] == "short" and full and rest <= SHORT * protocol["batch_size"]
    return rest if short else 0


def recipe_limits(results: Tables, causes: Mapping[str, int], total: int) -> Iterator[Aside]:
    """Says so where the training recipe, and not the model, may have set the results.

    `causes` counts the searches, of `total`, that each cause ended.
    """
    parts = list[str]()
    for cause, count in causes.items():
        share = f"all {total} searches" if count == total else f"{count} of the {total} searches"
        share = share.replace("all 2 ", "both ")
        share = "the search" if total == 1 else f"{count} of them" if parts else share
        parts += [f"{ENDED_BY[cause]} {share}"] if count else []
    jobs = [configuration.manifest for configuration in results.configurations.values()]
    if all(published.follows_threshold_recipe(job.settings) for job in jobs):
        yield Aside(
            f"Krishnan et al. stop when the loss stalls, so more may fit; {MEASURES_THE_MODEL}"
        )
        if causes.get("resolution"):
            yield Aside("A lower study.resolution would find the threshold more closely.")
    elif parts:
        better = f"; {MEASURES_THE_MODEL}" if causes.get("plateau") else "."
        yield Aside(f"Other training may fit more, since {listed(parts)}{better}")


def more_room(configuration: Configuration) -> dict[str, Changes]:
    """For each reason why a search found no limit, the change of settings that would help."""
    settings, trials = configuration.manifest.settings, configuration.trials
    further = {"study.max_size": 4 * settings["study.max_size"]}
    remedies = {"censored": further, "range": further}
    if any(trial.outcome == "budget" for trial in trials):  # where not even one example was fitted
        remedies["level"] = {key: 2 * settings[key] for key in BUDGET_SETTINGS if settings[key]}
    return remedies


def probe_curves(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """The curves of the trials that measured anything extra, such as a metric."""
    trials = [
        t for t in configuration.trials + configuration.doubled if t.curve.keys() - PLAIN_MEASURES
    ]
    if trials:  # a search may train one seed at one size twice, so rows also name their trial
        names = [trial.spec.name for trial in trials for _ in trial.curve["updates"]]
        yield "curves", curve_table(trials).assign(trial=names)


def per_parameter(configuration: Configuration, trials: Sequence[Trial], size: float | None) -> Row:
    """The number of parameters, and the bits that each holds if `size` examples are fitted."""
    parameters = trials[0].parameters if trials else None
    whole = configuration.manifest.settings["study.fit_accuracy"] == 1  # else a fit is partial
    bits = entropy(configuration.manifest, size) if whole and size is not None else None
    if bits and size and (known := [t for t in trials if "base" in t.final]):
        new = sum(new_bits(configuration.manifest, t.spec.size, t.final) or 0 for t in known)
        bits = size * new / sum(trial.spec.size for trial in known)
    stored = bits / parameters if bits is not None and parameters else None
    return {"parameters": parameters, "bits_per_parameter": stored}


def chosen_rate(configuration: Configuration) -> Row:
    """The learning rate that the trials had, which a search may have chosen."""
    trials = configuration.trials
    recipe = trials[0].spec.recipe if trials else configuration.manifest.recipe
    return {"protocol.lr": recipe["protocol"]["lr"]}


def tracked_model(configuration: Configuration) -> Row:
    """The model's layers, heads, parameters and rate, for a job's summary in the logger."""
    model, trials = configuration.manifest.recipe["model"], configuration.trials
    values = {key: model[key] for key in ("num_layers", "num_heads") if key in model}
    if trials:
        values |= {"parameters": trials[0].parameters, "lr": trials[0].spec.protocol["lr"]}
    return values


def probe_panels(results: Tables) -> Iterator[Panel]:
    """For each seed, the sizes that its search tried, and each metric at them."""
    traces = [trace for c in results.configurations.values() for trace in c.traces]
    metrics = [m for trace in traces for trial in trace.trials for m in trial.metrics.values()]
    for seed in sorted({trace.run.seed for trace in traces if trace.trials}):
        series = f"seed_{seed}"
        title = f"Sizes tried, seed {seed}"
        yield Panel("Probes", title, f"{series}/probe", (f"{series}/size",), log_y=True)
        for name in dict.fromkeys(c for metric in metrics for c in metric["columns"]):
            yield Panel(name, f"{name}, seed {seed}", f"{series}/probe", (f"{series}/{name}",))


def bounded(value: Any, digits: int, is_lower_bound: Any) -> str:
    """A number, with `>=` before it if it is only a lower bound."""
    return (">=" if is_lower_bound and pd.notna(value) else "") + number(value, digits)


def in_bits(bits_per_parameter: float) -> str:
    """The clause ", or 1.20 bits a parameter"; nothing if the bits are not known."""
    known = pd.notna(bits_per_parameter)
    return f", or {factor(bits_per_parameter)} bits a parameter" if known else ""


def extremes(
    results: Tables, table: pd.DataFrame, column: str, say: Callable[[Any], str]
) -> Iterator[str]:
    """States a model's result; of several that were not compared, the least and the most."""
    if "effects" not in results.measured:
        names = labels(results.settings.loc[table["configuration"]])
        rows = list(table.dropna(subset=column).sort_values(column).itertuples())
        yield from (about(names[row.configuration], say(row)) for row in rows[:1] + rows[1:][-1:])


def by_model(
    title: str, table: pd.DataFrame, all_settings: pd.DataFrame, own: Mapping[str, Iterable[Any]]
) -> Display:
    """A table with a row for each configuration: its dimensions, then the study's `own` columns."""
    settings = all_settings.loc[table["configuration"]]
    dimensions = [c for c in DIMENSIONS if c in settings and settings[c].notna().any()]
    columns: dict[str, Iterable[Any]] = {}
    if set(varying(settings)) - set(dimensions):
        columns[""] = labels(settings, dimensions).replace("", "-")
    for column in dimensions:
        name = setting_name(settings, column).removeprefix("num_").removesuffix("_size")
        columns[name] = settings[column]
    columns["params"] = map(number, table["parameters"])
    if settings.filter(["protocol.lr_search"]).notna().any(axis=None):
        columns["lr"] = ["-" if pd.isna(lr) else f"{lr:g}" for lr in table["protocol.lr"]]
    unfinished = [count or "-" for count in table["unfinished"]]
    return display_columns(title, {**columns, **own, "unfinished": unfinished})
