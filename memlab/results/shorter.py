"""Finds the trials that a longer one begins with.

Under a constant schedule the budget changes nothing but where a trial is cut off.
"""

import functools
from pathlib import Path

from memlab.results.store import Store
from memlab.results.trial import BUDGETS, TrialSpec


def shorter_specs(store: Store, spec: TrialSpec) -> list[TrialSpec]:
    """The same trial under each smaller budget that the folder's jobs have had, longest first."""
    jobs = store.folder / "jobs"
    if spec.protocol["schedule"] != "constant" or not jobs.is_dir():
        return []
    asked = _budgets(store.folder.resolve(), jobs.stat().st_mtime_ns)
    smaller = [(key, budget) for key, budget in asked if budget < (spec.protocol[key] or 0)]
    return [spec.with_protocol(**{key: budget}) for key, budget in sorted(smaller, reverse=True)]


@functools.lru_cache(maxsize=4)
def _budgets(folder: Path, changed_at: int) -> set[tuple[str, int]]:
    protocols = [manifest.recipe["protocol"] for manifest in Store(folder).manifests()[0]]
    return {(key, protocol[key]) for protocol in protocols for key in BUDGETS if protocol[key]}
