"""The figure `recall`: the share of examples recited, against how often each was repeated."""

from collections.abc import Iterator

from memlab.answers.figures.estimates import lines
from memlab.answers.figures.style import Picture, finish
from memlab.answers.labels import labels
from memlab.answers.repeats import has_counts, recall_by_repeats
from memlab.answers.tables import Tables


def recall_figures(results: Tables) -> Iterator[Picture]:
    """Yields the figure, with a line for each group and configuration, if examples differ so."""
    if "recall" not in results.measured:
        return
    rows = recall_by_repeats(results).query("repeats > 0")
    if rows.empty:
        return
    names = labels(results.settings.loc[rows["configuration"].unique()])
    rows = rows.assign(
        line=[
            ", ".join(filter(None, [row.group, names[row.configuration]]))
            for row in rows.itertuples()
        ],
        recited=rows["exact_match"] * rows["examples"],
    )
    totals = rows.groupby(["line", "repeats"], as_index=False)[["recited", "examples"]].sum()
    cells = totals.assign(x=totals["repeats"], value=totals["recited"] / totals["examples"])
    label = "Repeats in the data" if has_counts(rows) else "Times that an example was seen"
    caption = "The share of training examples with every token right, at the largest size."
    yield "recall", caption, finish(*lines(cells, label, "Share recited", share=True))
