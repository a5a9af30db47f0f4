"""The summary printed after a sweep."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from memlab.report.labels import labels, short, varying
from memlab.results.folder import Results

DIMENSIONS = ("model.hidden_size", "model.d_ff", "model.num_layers", "model.num_heads")


def make_console() -> Console:
    # Wide, because a number cut to fit the window is worse than a wrapped line.
    return Console(markup=False, emoji=False, highlight=False, width=1000)


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*("" if pd.isna(cell) else str(cell) for cell in row))
    console = make_console()
    console.print(f"\n{title}", style="bold")
    console.print(table)


def number(value: Any, digits: int = 0) -> str:
    return "-" if pd.isna(value) else f"{value:,.{digits}f}"


def print_results(results: Results, configurations: Sequence[str] | None = None) -> None:
    shown = {
        name: table
        if configurations is None
        else table[table["configuration"].isin(configurations)]
        for name, table in results.measured.items()
    }
    shown = {name: table for name, table in shown.items() if len(table)}
    if "threshold_summary" in shown:
        _print_thresholds(shown["threshold_summary"], results.settings)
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


def _print_thresholds(summary: pd.DataFrame, all_settings: pd.DataFrame) -> None:
    settings = all_settings.loc[summary["configuration"]]
    dimensions = [c for c in DIMENSIONS if c in settings and settings[c].notna().any()]
    others = labels(settings, dimensions) if set(varying(settings)) - set(dimensions) else None
    rows = []
    for row in summary.to_dict("records"):
        key, at_least = row["configuration"], ">=" if row["lower_bounds"] else ""
        notes = [
            "" if others is None else others[key],
            f"{row['lower_bounds']} reached max_size: a lower bound" * bool(row["lower_bounds"]),
            f"{row['budget_limited_seeds']} capped" * bool(row["budget_limited_seeds"]),
            f"{row['unfinished']} unfinished" * bool(row["unfinished"]),
        ]
        published = " / ".join(f"{row[f'published_{k}']:g}" for k in ("mean", "median", "std"))
        rows.append(
            [
                *(settings.at[key, column] for column in dimensions),
                number(row["parameters"]),
                row["seeds"],
                at_least + number(row["mean"], 1),
                at_least + number(row["median"], 1).removesuffix(".0"),
                number(row["std"], 1),
                "-" if math.isnan(row["published_mean"]) else published,
                number(row["bits_per_parameter"], 3),
                "; ".join(filter(None, notes)),
            ]
        )
    names = [short(column).removeprefix("num_").removesuffix("_size") for column in dimensions]
    headings = [*names, "params", "seeds", "mean", "median", "std", "published", "bits/param", ""]
    print_table("Memorization thresholds (published: mean / median / std)", headings, rows)
    if summary["budget_limited_seeds"].any():
        print("capped: seeds in which a probe failed by using up its budget (study.rerun_epochs).")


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
                    f"{number(r.slowdown_low, 2)} to {number(r.slowdown_high, 2)}",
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
