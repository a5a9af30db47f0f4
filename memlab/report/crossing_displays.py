"""A crossing study's summary tables."""

from collections.abc import Iterator

import pandas as pd

from memlab.report.display import Display, display, interval, number
from memlab.report.labels import labels

USED = ("crossing_summary", "trials", "sweet_spot", "train_speedup", "gap")


def crossing_displays(tables: dict[str, pd.DataFrame], settings: pd.DataFrame) -> Iterator[Display]:
    if "crossing_summary" not in tables:
        return
    keys = tables["crossing_summary"]["configuration"].unique()
    for key, label in labels(settings.loc[keys]).items():
        own = {n: tables[n][tables[n]["configuration"] == key] for n in USED if n in tables}
        yield from _one_configuration({name: t for name, t in own.items() if len(t)}, label)


def _one_configuration(tables: dict[str, pd.DataFrame], label: str) -> Iterator[Display]:
    summary, trials = tables["crossing_summary"], tables.get("trials")
    level = summary["level"].max()
    main = summary[summary["level"] == level].set_index(["size", "split"])
    splits = [s for s in ("train", "val", "suffix") if s in set(summary["split"])]
    compared = [s for s in splits if main.xs(s, level="split")["published_mean"].notna().any()]
    seen = {} if trials is None else trials.groupby("size")["seen_target_share"].mean().dropna()
    rows = []
    for size in summary["size"].unique():
        cells = [main.loc[size, split] for split in splits]
        rows.append(
            [
                number(size),
                *(f"{number(c['median'])} ({c['crossed']}/{c['runs']})" for c in cells),
                *(number(main.loc[size, split]["published_mean"]) for split in compared),
                *([f"{seen[size]:.0%}" if size in seen else "-"] if len(seen) else []),
            ]
        )
    headings = ["size", *splits, *(f"published {split} mean" for split in compared)]
    named = label and f": {label}"
    title = f"Median updates to exact match {level:g} (crossed/runs){named}"
    yield display(title, headings + ["held-out targets seen"] * bool(len(seen)), rows)

    if "sweet_spot" in tables:
        yield display(
            f"Whether validation is fastest at an interior size{named}",
            ["level", "critical size", "sweet spot", "slowdown", "95% interval", "p", "verdict"],
            (
                [
                    f"{r.level:g}", number(r.critical_size), number(r.sweet_spot),
                    number(r.slowdown, 2),
                    interval(r.slowdown_low, r.slowdown_high, 2),
                    _p_value(r.p_value), r.verdict,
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
                    f"{r.level:g}", number(r.from_size), number(r.to_size), number(r.ratio, 2),
                    _p_value(r.p_value), r.verdict,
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
            ([number(size), *row] for size, *row in wide.itertuples()),
        )


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, 3)
