"""A crossing study's summary tables."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from memlab.answers.summary import Display, display, interval, number, p_value, quantity


def median_text(row: Any) -> str:
    """A median. Where just half of the runs have crossed for a while, both ends of that while."""
    if not row.median_high > row.median:
        return number(row.median)
    if math.isinf(row.median_high):
        return f"{number(row.median)} or more"
    return interval(row.median, row.median_high)


def size_text(row: Any) -> str:
    """A row's size, with its share of the task if it was asked for as one."""
    share = getattr(row, "size_share", math.nan)
    return quantity(row.size) + ("" if pd.isna(share) else f" ({100 * share:.3g}%)")


def crossing_displays(tables: dict[str, pd.DataFrame], label: str) -> Iterator[Display]:
    """The summary tables of one configuration."""
    summary, trials = tables["crossing_summary"], tables.get("trials")
    level = summary["level"].max()
    main = {(r.size, r.split): r for r in summary[summary["level"] == level].itertuples()}
    splits = [s for s in ("train", "val", "suffix") if s in set(summary["split"])]
    compared = [
        s for s in splits if any(pd.notna(r.published_mean) for r in main.values() if r.split == s)
    ]
    seen = {} if trials is None else trials.groupby("size")["seen_target_share"].mean().dropna()
    rows = []
    for size in summary["size"].unique():
        cells = [main[size, split] for split in splits]
        rows.append(
            [
                size_text(cells[0]),
                *(f"{median_text(cell)} ({cell.crossed}/{cell.runs})" for cell in cells),
                *(number(main[size, split].published_mean) for split in compared),
                *([f"{seen[size]:.0%}" if size in seen else "-"] if len(seen) else []),
            ]
        )
    headings = ["size", *splits, *(f"published {split} mean" for split in compared)]
    headings += ["held-out targets seen"] if len(seen) else []
    named = label and f": {label}"
    title = f"Median updates to exact match {level:g} (crossed/runs){named}"
    yield display(title, headings, rows)

    if "sweet_spot" in tables:
        yield display(
            f"Whether validation is fastest at an interior size{named}",
            ["level", "critical size", "sweet spot", "slowdown", "95% interval", "p", "verdict"],
            (
                [
                    _level(r), quantity(r.critical_size), quantity(r.sweet_spot),
                    number(r.slowdown, 2),
                    interval(r.slowdown_low, r.slowdown_high, 2),
                    p_value(r.p_value), _verdict(r),
                ]
                for r in tables["sweet_spot"].itertuples()
            ),
        )  # fmt: skip
    if "train_speedup" in tables and "train" in splits:
        yield display(
            f"Whether train crossings get earlier with more data{named}",
            ["level", "from size", "to size", "times faster", "p", "verdict"],
            (
                [
                    _level(r), quantity(r.from_size), quantity(r.to_size), number(r.ratio, 2),
                    p_value(r.p_value), _verdict(r),
                ]
                for r in tables["train_speedup"].itertuples()
            ),
        )  # fmt: skip
    if "gap" in tables:
        gap = tables["gap"]
        pairs = gap.assign(pair=[f"{r.gap:.2f} / {r.val:.2f}" for r in gap.itertuples()])
        wide = pairs.pivot(index="size", columns="level", values="pair")
        yield display(
            f"Gap G / validation accuracy, when validation first reaches each level{named}",
            ["size", *(f"{level:g}" for level in wide.columns)],
            ([quantity(size), *row] for size, *row in wide.itertuples()),
        )


def _level(row: Any) -> str:
    """Only one level is the question, since a verdict at any of several comes too easily."""
    return f"{row.level:g} ({'the question' if row.question else 'exploratory'})"


def _verdict(row: Any) -> str:
    return row.verdict if pd.isna(row.reason) else f"{row.verdict} ({row.reason})"
