"""The tables and sentences of a fine-tuning study: what was learned, and what that cost."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.effects import Sample
from memlab.answers.formatting import about, listed, number, percent, span
from memlab.answers.labels import labels
from memlab.answers.measured import Measured
from memlab.answers.pairs import superseded
from memlab.answers.statements import Caution, Display, Need, Statement, display, display_columns
from memlab.answers.tables import Configuration, Row, Tables, curve_panels, curve_table, final_table
from memlab.errors import counted
from memlab.store.trial import BUDGETS, Manifest, Trial

MEASURES = ("train", "val", "damage", "text_damage")
UNCHANGED = 1e-4  # a damage this near 1 is rounding
MOST_SHOWN, LONGEST_CELL = 20, 160  # of the missed facts, and of their text

Cell = tuple[str, Manifest, list[Trial]]

panels = curve_panels


def tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    if trials := configuration.trials:
        yield "curves", (curves := curve_table(trials))
        yield "final", pd.concat(final_table(curves, name) for name in MEASURES if name in curves)
        rows = (
            {"seed": trial.spec.seed, "size": trial.spec.size, **row}
            for trial in trials
            for row in trial.final.get("missed", ())
        )
        yield "missed", pd.DataFrame(rows)


def tracked(configuration: Configuration) -> Row:
    return {
        f"size_{trial.spec.size}/seed_{trial.spec.seed}/final_{name}": trial.last(name)
        for trial in configuration.trials
        for name in MEASURES
        if name in trial.curve
    }


def nouns(job: Manifest) -> dict[str, str]:
    """What the examples of each split are called."""
    if not (job.shape or {}).get("scores_end", True):
        return {"train": "passage", "val": "held-out passage"}
    reworded = job.settings.get("task.validation_path")
    return {"train": "fact", "val": "rewording" if reworded else "held-out example"}


def cells(results: Tables) -> Iterator[Cell]:
    """The name, job and trials of each configuration at each size. None of them has diverged."""
    outdone = superseded(results)
    keys = [key for key in results.configurations if key not in outdone]
    for key, name in labels(results.settings.loc[keys]).items():
        own = results.configurations[key]
        trials = [trial for trial in own.trials if "counts" in trial.final]
        for size in (sizes := sorted({trial.spec.size for trial in trials})):
            place = ", ".join(filter(None, [name, f"N = {size:,}" * (len(sizes) > 1)]))
            place = place or f"N = {size:,}" * (len(keys) > 1)
            yield place, own.manifest, [trial for trial in trials if trial.spec.size == size]


def measures(results: Tables) -> Iterator[Measured]:
    """Recall and damage at the end. Recall of the facts is no question if it ends every run."""
    found = [*cells(results)]
    every = [trial for *_, trials in found for trial in trials]
    unlearned = any(trial.outcome != "learned" for trial in every)
    asked = {"train": unlearned, "val": True, "damage": _is_changed(every)}
    by_job: dict[str, list[list[Trial]]] = {}
    for _, job, trials in found:
        by_job.setdefault(job.configuration, []).append(trials)
    # Files of unlike length, as with more wordings, are compared each as a whole.
    sizes = {own[0][0].spec.size for own in by_job.values()}
    whole = len(sizes) > 1 and all(len(own) == 1 for own in by_job.values())
    for key, own in by_job.items():
        for name in (name for name in MEASURES[:3] if name in own[0][0].curve):
            samples = {None if whole else each[0].spec.size: _sample(each, name) for each in own}
            yield Measured(
                key,
                own[0][0].measure(name),
                samples,
                is_asked=asked[name],
                compares_sizes=len(own) > 1,
                sizes=[own[0][0].spec.size] if whole else (),
            )


def _sample(trials: list[Trial], name: str) -> Sample:
    values, seeds = [trial.last(name) for trial in trials], [trial.spec.seed for trial in trials]
    if examples := trials[0].final["counts"].get(name):
        return Sample.of(values, False, seeds, 1 / examples, shares=True)
    return Sample.of(values, False, seeds, step=0)


def describe(results: Tables) -> Iterator[Statement]:
    """Gives recall, in the trained wordings and in others, and never the latter without damage."""
    if not (found := [*cells(results)]):
        return
    if len(found) == 1:
        yield from _one_answer(*found[0][1:])
    else:
        yield from _trade_off(found)
    yield _runs_table(results, found)
    yield from _groups(found)
    yield from _missed_table(found)
    yield from _unlearned(found)


def _values(trials: list[Trial], name: str, place: int = -1) -> pd.Series:
    return pd.Series([trial.curve[name][place] for trial in trials], dtype=float)


def _is_changed(trials: list[Trial], place: int = -1) -> bool:
    """Whether any of their models differs from the published one."""
    return bool((abs(_values(trials, "damage", place) - 1) > UNCHANGED).any())


def _count(trials: list[Trial], name: str, place: int = -1) -> str:
    """How many examples the seeds recall, as in "58 to 60" or "none"."""
    counts = _values(trials, name, place) * [trial.final["counts"][name] for trial in trials]
    return span(counts, number) if counts.any() else "none"


def times(damage: float) -> str:
    """A damage, to about the digits that its sample of text supports."""
    if damage >= 1e6:
        return f"{damage:.0e}"
    return f"{damage:.2f}" if damage < 2 else f"{float(f'{damage:.2g}'):,g}"


def _one_answer(job: Manifest, trials: list[Trial]) -> Iterator[str]:
    words, counts, updates = nouns(job), trials[0].final["counts"], _values(trials, "updates")
    trained = bool(updates.any())
    inherited = _is_changed(trials, 0)  # from a saved adapter
    who = "adapter" if job.recipe["model"]["lora"] and (trained or inherited) else "model"

    def recalled(split: str, *notes: str) -> str:
        notes = (*[f"{_count(trials, split, 0)} before"] * trained, *notes)
        amount = f"{_count(trials, split)} of the {counted(counts[split], words[split])}"
        amount += " word for word" * ("passage" in words[split])
        return amount + f" ({'; '.join(notes)})" * bool(notes)

    when = f"After {span(updates, number)} updates" if trained else "With no training"
    seeds = f", over {len(trials)} seeds" * (len(trials) > 1 and trained)
    yield f"{when}{seeds}, the {who} recalls {recalled('train')}."
    if "val" in counts:
        guessed = span(pd.Series([trial.final["guessed"] for trial in trials]), number)
        yield f"It recalls {recalled('val', f'guessing the commonest answer gives {guessed}')}."
    if trained or inherited:
        damage = f"{span(_values(trials, 'damage'), times)} times as surprising to it"
        text = f"Ordinary text became {damage}"
        if inherited:
            text = f"Ordinary text is {damage} as to the model that was adapted"
            text += f" ({times(trials[0].curve['damage'][0])} before)" * trained
        if "text_damage" in trials[0].curve:
            text += f", and your own text {span(_values(trials, 'text_damage'), times)} times"
        yield f"{text}."


def _trade_off(found: list[Cell]) -> Iterator[str]:
    """For a sweep: where recall is highest and where damage is least, each with the other."""
    every = [trial for *_, trials in found for trial in trials]
    words, split = nouns(found[0][1]), "val" if all("val" in t.curve for t in every) else "train"
    after, before = (span(_values(every, "train", place), percent) for place in (-1, 0))
    before = f" ({before} before training)" * any(trial.last("updates") for trial in every)
    yield f"The runs recall {after} of the {words['train']}s{before}."
    if not _is_changed(every):
        return
    rows = pd.DataFrame(
        {"name": name, "recall": _sample(own, split).value, "damage": _sample(own, "damage").value}
        for name, _, own in found
    )
    most = rows.sort_values(["recall", "damage"], ascending=[False, True]).iloc[0]
    least = rows.loc[rows["damage"].idxmin()]
    guess = ""
    if split == "val":
        shares = pd.Series([t.final["guessed"] / t.final["counts"]["val"] for t in every])
        guess = f" (guessing gives {span(shares, percent)})"
    yield (
        f"With {most['name']} it recalls {percent(most.recall)} of the {words[split]}s{guess}, "
        f"and ordinary text becomes {times(most.damage)} times as surprising."
    )
    if least["name"] != most["name"]:
        yield (
            f"With {least['name']} that damage is lowest, at {times(least.damage)}, "
            f"and it recalls {percent(least.recall)} of them."
        )


def _runs_table(results: Tables, found: list[Cell]) -> Display:
    """A row for each seed of a single configuration, or else for each configuration."""
    words, (_, job, trials) = nouns(found[0][1]), found[0]
    alone = len(found) == 1
    rows = [(trial.spec.seed, job, [trial]) for trial in trials] if alone else found
    columns: dict[str, list[Any]] = {
        "seed" if alone else "settings": [name for name, *_ in rows],
        "updates": [span(_values(own, "updates"), number) for *_, own in rows],
    }
    rates = [own[0].spec.protocol["lr"] for *_, own in rows]
    if job.settings["protocol.lr_search"] or len({*rates}) > 1:
        columns["rate"] = [f"{rate:g}" for rate in rates]
    for name in MEASURES:
        heading = f"{words[name]}s" if name in words else name.replace("text_", "own text's ")
        columns[heading] = [
            span(_values(own, name), percent if name in words else times)
            if name in own[0].curve
            else "-"
            for *_, own in rows
        ]
    if alone:
        folders = (f"weights/{trial.spec.name}" * bool(trial.last("updates")) for trial in trials)
        columns["adapter"] = [f if f and (results.folder / f).is_dir() else "-" for f in folders]
    several = any(len(own) > 1 for *_, own in rows)
    return display_columns("Recall and damage" + " (range of the seeds)" * several, columns)


def _group_names(trial: Trial) -> list[str]:
    return [name for name, count in trial.final["counts"].items() if "_" in name and count]


def _groups(found: list[Cell]) -> Iterator[Statement]:
    """Each group's recall, and how soon it came: by the end, a rare fact may be known as well."""
    rows, parts = [], []
    for name, job, trials in found:
        for column in (
            c for c in _group_names(trials[0]) if all(t.last(c) is not None for t in trials)
        ):
            split, _, group = column.partition("_")
            halves = pd.Series([_first_half(trial, column) for trial in trials], dtype=float)
            half = span(halves, number) if halves.notna().all() else "-"
            total = span(pd.Series([trial.final["counts"][column] for trial in trials]), number)
            now, before = _count(trials, column), _count(trials, column, 0)
            rows.append({
                "settings": name or "-", "group": group, "of": f"{total} {nouns(job)[split]}s",
                "before": before, "after": now, "half by update": half,
            })  # fmt: skip
            soon = f" (half by update {half})" * (half not in ("-", "0"))
            parts += [f"{now} of {total} in {group}{soon}"] * (split == "train")
    if len(found) == 1 and parts:
        yield about("", f"by group, it recalls {listed(parts)}")
    if rows:
        yield display_columns("Recall by group", pd.DataFrame(rows).to_dict("list"))


def _first_half(trial: Trial, column: str) -> float:
    points = zip(trial.curve["updates"], trial.curve[column], strict=True)
    return next((updates for updates, recall in points if recall >= 0.5), np.nan)


def _missed_table(found: list[Cell]) -> Iterator[Display]:
    """Some of what each configuration's first seed gets wrong."""

    def cut(text: str) -> str:
        return f"{text[: LONGEST_CELL // 2]} … {text[-LONGEST_CELL // 2 :]}"

    rows = [
        [*[name] * bool(name), nouns(job)[row["split"]]]
        + [
            cut(t) if len(t := row[key]) > LONGEST_CELL else t
            for key in ("input", "target", "wrote")
        ]
        for name, job, trials in found
        for row in trials[0].final["missed"][: max(MOST_SHOWN // len(found), 1)]
    ]
    if rows:
        headings = [*["settings"] * bool(found[0][0]), "kind", "input", "answer", "the model wrote"]
        yield display("Some that were missed", headings, rows)


def _unlearned(found: list[Cell]) -> Iterator[Caution | Need]:
    """Where the facts were to be learned and were not, asks for a longer budget or another rate."""
    for name, job, trials in found:
        if not (job.settings["study.stop_at"] and trials[0].budget):
            continue
        if failed := [trial for trial in trials if trial.outcome == "budget"]:
            exact = span(_values(failed, "exact"), percent)
            yield Caution(f"the budget ran out with {exact} of the answers learned", name)
            key = next(f"protocol.{key}" for key in BUDGETS if job.recipe["protocol"][key])
            place = ((job.configuration, failed[0].spec.size),)
            yield Need("level", place, {key: 2 * job.settings[key]})
