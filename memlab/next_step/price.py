"""How long a command would train, at the speed of the trials that are stored."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from memlab.answers.superseded import BUDGETS
from memlab.answers.tables import Configuration
from memlab.store.files import Store
from memlab.store.trial import Manifest, Trace

NEW_TRIALS = {"protocol.eval_every", "protocol.lr"}


def added_seconds(
    configuration: Configuration, changes: Mapping[str, Any], seeds: Collection[int],
    sizes: Collection[int], store: Store,
) -> float:  # fmt: skip
    """The training that a command adds to a configuration, at the speed of its stored trials."""
    costs, paid = defaultdict(list), 0.0
    for trace in configuration.traces:
        if not trace.missing:
            whole, kept = run_seconds(trace, configuration.manifest, changes, store)
            costs[trace.run.size].append(whole)
            paid += kept
    typical = {size: statistics.mean(times) for size, times in costs.items()}
    slowest = max(typical.values(), default=0)  # for a size not yet tried
    per_seed = sum(typical.get(size, slowest) for size in sizes) if sizes else slowest
    return len(seeds) * per_seed - paid


def run_seconds(
    trace: Trace, manifest: Manifest, changes: Mapping[str, Any], store: Store
) -> tuple[float, float]:
    """The time that a finished run would take under other settings, and the part that is stored."""

    def factor(key: str) -> float:
        return float(changes[key] / manifest.settings[key]) if key in changes else 1.0

    longer = max(factor(key) for key in BUDGETS if manifest.settings.get(key))
    trials = trace.trials + trace.doubled
    whole = sum(t.seconds * (longer if t.outcome == "budget" else 1) for t in trials)
    if all(trial.fitted for trial in trace.trials):  # a probe's time grows about as its size
        whole *= factor("study.max_size")
    whole -= trials[-1].seconds * math.log2(factor("study.resolution"))  # a probe for each halving

    if changes.keys() & NEW_TRIALS or (longer > 1 and not is_constant(manifest)):
        return whole, 0
    return whole, sum(
        trial.seconds
        for trial in trials
        if longer == 1 or trial.outcome != "budget" or store.state_path(trial.spec.name).exists()
    )


def is_constant(manifest: Manifest) -> bool:
    """Whether the learning rate ignores the budget, so that a trial can be carried on."""
    return bool(manifest.settings["protocol.schedule"] == "constant")
