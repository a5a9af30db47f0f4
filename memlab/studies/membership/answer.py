"""A membership study's answer: what is memorized, what an attack finds, and doubtful labels."""

from collections.abc import Iterator

import pandas as pd

from memlab.answers.formatting import limits, number, percent, significant
from memlab.answers.labels import labels
from memlab.answers.measured import Measured
from memlab.answers.overview import Cell, overviews, with_size
from memlab.answers.pairs import superseded
from memlab.answers.statements import Aside, Caution, Display, Statement, display_columns
from memlab.answers.tables import Tables
from memlab.studies.membership.halves import MOST_MODELS
from memlab.studies.membership.scores import (
    ACCURACY_OUT,
    AUC,
    TPR_AT_0_1,
    TPR_AT_1,
    as_sample,
    share_memorized,
)

SHOWN = 12  # examples in a table or a figure of the page
FITTED = 0.9  # below this training accuracy, the answer says that the models did not fit


def measures(results: Tables) -> Iterator[Measured]:
    """Yields LiRA's rates and the accuracy on unseen examples, each averaged over any seeds."""
    if "membership_blocks" not in results.measured:
        return
    blocks = results.measured["membership_blocks"].query("attack == 'lira'")
    current = blocks[~blocks["configuration"].isin(superseded(results))]
    has_tpr = TPR_AT_1.name in current and current[TPR_AT_1.name].notna().all()
    asked = (TPR_AT_1 if has_tpr else AUC), ACCURACY_OUT
    for key, its_blocks in blocks.groupby("configuration", sort=False):
        models = results.configurations[key].manifest.settings["study.models"]
        remedies = {"models": {"study.models": min(2 * models, MOST_MODELS)}}
        for measure in (m for m in (TPR_AT_1, TPR_AT_0_1, AUC, ACCURACY_OUT) if m.name in blocks):
            means = its_blocks.groupby(["size", "block"])[measure.name].mean().dropna()
            by_size = {size: as_sample(values, size) for size, values in means.groupby("size")}
            yield Measured(
                key,
                measure,
                by_size,
                remedies,
                is_asked=measure in asked,
                compares_sizes=len(by_size) > 1,
                details={size: _details(results, key, size) for size in by_size},
            )


def describe(results: Tables) -> Iterator[Statement]:
    """Yields the three sentences on a single configuration. In a sweep the comparisons lead."""
    cells = {view.measure: view.cells for view in overviews(results, measures(results))}
    if AUC not in cells:
        return
    key, size, seed = most_memorizing_run(results)
    examples = rows_of(results, "memorization", key, size)
    if len(cells[AUC]) == 1:
        yield _memorized(examples)
        yield _attack(*cells.get(TPR_AT_1, cells[AUC]))
        if wrong := round(examples["looks_wrong"].mean() * size):
            verdict = "1 label looks" if wrong == 1 else f"About {number(wrong)} labels look"
            yield f"{verdict} wrong; memorization.csv ranks them."
    else:
        yield Aside("Each rate is a lower bound on what leaks: a stronger attack may find more.")
    yield from _unfitted(results, cells[AUC])
    name = run_name(results, key, size, seed)
    for title, shown in examples_to_show(examples[examples["seed"] == seed]):
        yield _example_display(f"{title} ({name})" if name else title, shown)


def rows_of(results: Tables, table: str, key: str, size: int) -> pd.DataFrame:
    """Returns the rows of a table that belong to one configuration at one size."""
    rows = results.measured[table]
    return rows[(rows["configuration"] == key) & (rows["size"] == size)]


def most_memorizing_run(results: Tables) -> tuple[str, int, int]:
    """Returns the configuration, size and seed whose examples the page shows."""
    examples = results.measured["memorization"]
    means = examples.groupby(["configuration", "size", "seed"])["memorization"].mean()
    return means.drop(list(superseded(results)), errors="ignore").idxmax()


def run_name(results: Tables, key: str, size: int, seed: int) -> str:
    """Returns what tells a run from the folder's others, which is nothing if it is the only one."""
    runs, name = results.measured["membership"], labels(results.settings)[key]
    if runs["size"].nunique() > 1:
        name = with_size(name, size)
    if runs["seed"].nunique() > 1:
        name = f"{name}, seed {seed}".removeprefix(", ")
    return str(name)


def examples_to_show(examples: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields a run's most memorized examples and its least probable labels, each with a title."""
    # Of those that tie, the more probable labels go first, since the others have their own list.
    order = ["memorization", "detected", "target_probability"]
    yield "Most memorized examples", examples.nlargest(SHOWN, order)
    yield "Least probable labels", examples.nsmallest(SHOWN, "target_probability")


def _memorized(examples: pd.DataFrame) -> str:
    """Says how many examples are memorized, on average over the seeds."""
    size = examples["size"].iloc[0]
    count = round(share_memorized(examples["memorization"]) * size)
    if count == 0:
        verdict = "is shown to be memorized"
    elif count == 1:
        verdict = "is memorized: models mostly get it right only if they were trained on it"
    else:
        verdict = "are memorized: models mostly get them right only if they were trained on them"
    return f"{number(count) if count else 'None'} of the {number(size)} examples {verdict}."


def _attack(cell: Cell) -> str:
    """Says how well LiRA does against guessing. A failed attack is never called privacy."""
    if cell.measured.measure == TPR_AT_1:
        chance, guessing = 0.01, "guessing finds 1%"
        write = "{:.1%}".format if cell.value < 0.1 or cell.high - cell.low < 0.02 else percent
        result = f"finds {write(cell.value)} of training examples at 1% false positives"
    else:
        chance, guessing = 0.5, "guessing has 0.5"
        write = "{:.2f}".format
        result = f"has an AUC of {write(cell.value)}"
    if cell.low <= chance:
        guessing += ", but a stronger attack may do better"
    interval = limits(cell.low, cell.high, write)
    return f"A membership attack (LiRA) {result} (95% CI {interval}); {guessing}."


def _unfitted(results: Tables, cells: list[Cell]) -> Iterator[Caution]:
    """Warns if no configuration's models fit their own examples, since more training may leak."""
    audits = [rows_of(results, "membership", c.measured.configuration, c.size) for c in cells]
    best = max(audit["accuracy_in"].mean() for audit in audits)
    if best < FITTED:
        yield Caution(
            f"The models get at most {percent(best)} of their own training examples right; "
            "trained further, they may memorize and leak more."
        )


def _details(results: Tables, key: str, size: int) -> dict[str, str]:
    """Returns the main table's further cells: the plain loss attack, and the count memorized."""
    by_loss = rows_of(results, "membership", key, size).query("attack == 'loss'")
    share = share_memorized(rows_of(results, "memorization", key, size)["memorization"])
    loss_attack = f"AUC {significant(by_loss[AUC.name].mean())}"
    if by_loss[TPR_AT_1.name].notna().all():
        loss_attack = f"{by_loss[TPR_AT_1.name].mean():.1%} at 1% FPR"
    return {"loss attack": loss_attack, "memorized": number(share * size)}


def _example_display(title: str, examples: pd.DataFrame) -> Display:
    """Returns some rows of `memorization` as a table for the page."""
    columns = {name: examples[name] for name in ("place", "input", "target", "predicted")}
    if examples["input"].str.fullmatch(r"row \d+").all():  # real numbers have only their place
        del columns["input"]
    columns["memorization"] = examples["memorization"].map("{:.2f}".format)
    columns["detected"] = examples["detected"].map(percent)
    columns["target probability"] = examples["target_probability"].map(significant)
    if "noisy" in examples and examples["noisy"].notna().all():
        columns["made wrong by task.noise"] = examples["noisy"].map({True: "yes", False: "no"})
    return display_columns(title, columns)
