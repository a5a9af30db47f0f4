"""The setting and the baseline that `compare` picks. The folder keeps them for later reports."""

import json
from pathlib import Path

from memlab.answers.labels import distinguishing, varying
from memlab.answers.tables import Tables
from memlab.comparisons.pairs import find_pairs, matches, shown, values_of
from memlab.config.settings import suggestion
from memlab.errors import SettingError
from memlab.store.files import Store, write_atomically


def checked_setting(results: Tables, by: str | None, baseline: str | None) -> str:
    """The full name of the setting that is meant. Refuses one that gives nothing to compare."""
    settings = results.settings
    differing = distinguishing(settings)
    if not differing:
        raise SettingError("compare: every configuration here has the same settings")
    if by is None and len(differing) > 1:
        raise SettingError(f"by: give the setting to compare; choose from {', '.join(differing)}")
    by = by or differing[0]
    meant = [c for c in varying(settings) if _ends_in(c, by)]
    if by not in meant and len(meant) != 1:
        fault = "has only one value here" if by in settings else "no such setting"
        raise SettingError(f"by={by}: {fault}{suggestion(by, meant or differing)}")
    by = by if by in meant else meant[0]

    values = list(dict.fromkeys(values_of(settings, by).values()))
    if baseline is not None and not any(matches(settings, by, v, baseline) for v in values):
        names = ", ".join(shown(settings, by, value) for value in values)
        raise SettingError(f"baseline={baseline}: is not a value of {by}; choose from {names}")
    if not find_pairs(results, {by: baseline}, by):
        others = ", ".join(distinguishing(settings, [by]))
        raise SettingError(
            f"by={by}: no two configurations differ in that alone; they also differ in {others}"
        )
    return by


def stored_baselines(store: Store) -> dict[str, str | None]:
    """Each setting that `compare` was asked about, with the baseline that it was given."""
    read = store.read(_path(store), lambda text, _: json.loads(text).items())
    return {key: None if value is None else str(value) for key, value in read or ()}


def store_baseline(store: Store, setting: str, baseline: str | None) -> None:
    text = json.dumps(stored_baselines(store) | {setting: baseline}, indent=2)
    write_atomically(_path(store), text.encode())


def _ends_in(column: str, name: str) -> bool:
    return f".{column}".endswith((f".{name}", f".{name}._target_"))


def _path(store: Store) -> Path:
    return store.folder / "baselines.json"
