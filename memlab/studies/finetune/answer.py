"""The answer of a fine-tuning study: what was learned, and what that cost."""

from collections.abc import Iterator, Sequence

from memlab.answers.formatting import factor, listed, number, percent, span
from memlab.answers.overview import Overview
from memlab.answers.statements import Aside, Caution, Display, Need, Statement, display
from memlab.errors import counted
from memlab.store.trial import BUDGETS, Manifest, Trial
from memlab.studies.finetune.measures import DAMAGE, RELATED_DAMAGE, TAUGHT_ANSWERS, TEXT_DAMAGE

TEXTS = {
    DAMAGE.name: "general text",
    RELATED_DAMAGE.name: "text that starts as your prompts do",
    TEXT_DAMAGE.name: "your own text",
}
UNCHANGED = 1e-4  # a damage this near 1 is rounding
MOST_SHOWN = 20  # of the missed examples
LONGEST_TEXT = 160  # characters of each

Setting = tuple[str, Manifest, list[Trial]]  # a name, a job, and its trials at one size


def describe(recall: Overview) -> Iterator[Statement]:
    """Gives recall, damage and validation for one setting. A sweep's comparisons say the rest.

    Args:
        recall: The recall of the facts, which has a cell for each setting and size.
    """
    settings: list[Setting] = []
    for cell in recall.cells:
        configuration = recall.results.configurations[cell.measured.configuration]
        trials = [t for t in configuration.trials if t.final and cell.size in (None, t.spec.size)]
        settings.append((cell.name, configuration.manifest, trials))
    if len(settings) == 1:
        yield from _answer(*settings[0][1:])
    else:
        recalls = [trial.curve["train"] for *_, trials in settings for trial in trials]
        after = span((curve[-1] for curve in recalls), percent)
        before = span((curve[0] for curve in recalls), percent)
        yield f"The runs recall {after} of the {noun(*settings[0][1:])}s ({before} before)."
    yield from _missed(settings)
    for setting in settings:
        yield from _unlearned(*setting)


def noun(job: Manifest, trials: Sequence[Trial], split: str = "train") -> str:
    """Returns what an example of a split is called, such as "fact" or "rewording"."""
    if not (job.shape or {}).get("scores_end", True):
        return "passage" if split == "train" else "validation passage"
    if split == "train":
        return "fact"
    return "rewording" if all(t.final.get("reworded") for t in trials) else "validation example"


def is_changed(trial: Trial, point: int = -1) -> bool:
    """Says whether a trial's model differs from the published one, at a point of its curve."""
    if trial.curve["updates"][point]:
        return True
    damages = [trial.curve[name][point] for name in TEXTS if name in trial.curve]
    return any(damage is not None and abs(damage - 1) > UNCHANGED for damage in damages)


def _answer(job: Manifest, trials: list[Trial]) -> Iterator[str | Aside]:
    """Yields the sentences for the seeds of a single setting."""
    updates = [trial.last("updates") for trial in trials]
    is_trained = any(updates)
    was_adapted = is_changed(trials[0], 0)
    who = "adapter" if job.recipe["model"]["lora"] and (is_trained or was_adapted) else "model"
    facts = _out_of(trials, "train", noun(job, trials))
    if not is_trained:
        yield f"With no training, the {who} recalls {facts}."
    else:
        seeds = f", over {len(trials)} seeds" if len(trials) > 1 else ""
        before = _count(trials, "train", 0)
        when = f"After {span(updates, number)} updates{seeds}"
        yield f"{when}, the {who} recalls {facts} ({before} before)."
    if is_trained or was_adapted:
        yield _damage(trials, was_adapted)
    if "val" in trials[0].curve:
        yield _validation(job, trials, is_trained)
    if TAUGHT_ANSWERS.name in trials[0].curve:
        name = TAUGHT_ANSWERS.name
        subjects = f"{_count(trials, name)} of {trials[0].measure(name).examples}"
        before = f" ({_count(trials, name, 0)} before)" if is_trained else ""
        yield Aside(
            f"It gives a taught answer for {subjects} subjects that were never taught{before}."
        )
    groups = [m for m in trials[0].measures.values() if m.split == "train" and m.group]
    parts = [f"{_count(trials, m.name)} of {m.examples} in {m.group}" for m in groups if m.examples]
    if parts:
        yield Aside(f"By group, it recalls {listed(parts)}.")


def _damage(trials: list[Trial], was_adapted: bool) -> str:
    """Returns the sentence on how perplexity changed, on each kind of text."""
    ratios = {text: [trial.last(name) for trial in trials] for name, text in TEXTS.items()}
    ratios = {text: values for text, values in ratios.items() if None not in values}
    parts = [f"{span(values, factor)} times on {text}" for text, values in ratios.items()]
    verb = "rose" if all(min(values) >= 1 for values in ratios.values()) else "changed"
    start = "Against the model that was adapted, perplexity" if was_adapted else "Perplexity"
    return f"{start} {verb} {listed(parts)}."


def _validation(job: Manifest, trials: list[Trial], is_trained: bool) -> str:
    """Returns the sentence on the validation set: what is recalled, and what was lost."""
    recalled = f"It recalls {_out_of(trials, 'val', noun(job, trials, 'val'))}"
    before = _count(trials, "val", 0)
    if is_trained and before != "none" and all("lost" in trial.final for trial in trials):
        lost = _some([trial.final["lost"] for trial in trials])
        return f"{recalled}, and lost {lost} of the {before} that it knew before."
    guessed = _some([trial.final["guessed"] for trial in trials])
    guessing = f"guessing the commonest answer gives {guessed}"
    return (
        f"{recalled} ({before} before; {guessing})." if is_trained else f"{recalled} ({guessing})."
    )


def _out_of(trials: list[Trial], split: str, example: str) -> str:
    """Writes a split's recall as in "58 to 60 of the 60 facts"."""
    return (
        f"{_count(trials, split)} of the {counted(trials[0].measure(split).examples or 0, example)}"
    )


def _count(trials: list[Trial], name: str, point: int = -1) -> str:
    """Writes an accuracy at a point of the curves as a number of examples, over the seeds."""
    return _some([(t.curve[name][point] or 0) * (t.measure(name).examples or 0) for t in trials])


def _some(counts: list[float]) -> str:
    """Writes the seeds' counts as in "58 to 60", or "none"."""
    return span(counts, number) if any(counts) else "none"


def _missed(settings: list[Setting]) -> Iterator[Display]:
    """Yields a table of some examples that each setting's first seed gets wrong."""
    rows = []
    for name, job, trials in settings:
        for missed in trials[0].final["missed"][: max(MOST_SHOWN // len(settings), 1)]:
            texts = [_shortened(missed[key]) for key in ("input", "target", "wrote")]
            rows.append([name, noun(job, trials, missed["split"]), *texts])
    headings = ["settings", "kind", "input", "answer", "the model wrote"]
    first = 0 if len(settings) > 1 else 1
    if rows:
        yield display("Some that were missed", headings[first:], [row[first:] for row in rows])


def _shortened(text: str) -> str:
    """Cuts the middle out of a long text."""
    half = LONGEST_TEXT // 2
    return text if len(text) <= LONGEST_TEXT else f"{text[:half]} … {text[-half:]}"


def _unlearned(name: str, job: Manifest, trials: list[Trial]) -> Iterator[Caution | Need]:
    """Says why the facts were not learned within the budget, and what would help."""
    failed = [trial for trial in trials if trial.outcome == "budget" and trial.budget]
    if not (failed and job.settings["study.stop_at"]):
        return
    if failed[0].final.get("cannot_stop"):
        yield Caution(
            "the model cannot stop after an answer, since its end token is untrained and an "
            "adapter leaves the head as it is; model.lora=null trains the head too",
            name,
        )
        return
    exact = span((trial.last("exact") for trial in failed), percent)
    yield Caution(f"the budget ran out with {exact} of the answers learned", name)
    key = next(f"protocol.{key}" for key in BUDGETS if job.recipe["protocol"][key])
    yield Need("level", ((job.configuration, failed[0].spec.size),), {key: 2 * job.settings[key]})
