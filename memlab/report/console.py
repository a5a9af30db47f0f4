"""The summary printed after a sweep."""

from collections.abc import Sequence

import pandas as pd

from memlab.report.labels import labels
from memlab.report.limit_tables import print_limits
from memlab.report.terminal import interval, number, print_table
from memlab.results.folder import Results


def print_results(results: Results, configurations: Sequence[str] | None = None) -> None:
    shown = {
        name: table
        if configurations is None
        else table[table["configuration"].isin(configurations)]
        for name, table in results.measured.items()
    }
    shown = {name: table for name, table in shown.items() if len(table)}
    print_limits(shown, results.settings)
    if "crossing_summary" in shown:
        keys = shown["crossing_summary"]["configuration"].unique()
        for key, label in labels(results.settings.loc[keys]).items():
            own = {name: table[table["configuration"] == key] for name, table in shown.items()}
            _print_crossings({name: table for name, table in own.items() if len(table)}, label)
    if "trials" in shown and (diverged := (shown["trials"]["outcome"] == "diverged").sum()):
        print(f"\n{diverged} trial(s) diverged; they count as never fitting or crossing.")
    if "unfinished" in shown:
        print(f"\nProvisional: {len(shown['unfinished'])} run(s) are unfinished (unfinished.csv).")
    print(f"\nTables and figures: {results.folder}")


def _print_crossings(tables: dict[str, pd.DataFrame], label: str) -> None:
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
    title = f"Median updates to exact match {level:g} (crossed/runs){label and ': ' + label}"
    print_table(title, headings + ["held-out targets seen"] * bool(len(seen)), rows)

    if "sweet_spot" in tables:
        print_table(
            "Is validation fastest at an interior size?",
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
    print_table(
        "Do train crossings get earlier with more data?",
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
        print_table(
            "Gap G / validation accuracy, when validation first reaches each level",
            ["size", *(f"{level:g}" for level in wide.columns)],
            ([number(size), *row] for size, *row in wide.itertuples()),
        )


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, 3)
