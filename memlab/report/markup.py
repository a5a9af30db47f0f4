"""The summary tables as Markdown and as LaTeX, with every cell kept as text."""

import re

from memlab.report.summary import Summary

LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after a line break these would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def markdown(summary: Summary) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", " ".join(cell.split()))

    blocks = [*map(text, summary.findings), *(f"Warning: {text(w)}" for w in summary.warnings)]
    for shown in summary.displays:
        head, *rows = (f"| {' | '.join(map(text, row))} |" for row in [shown.headings, *shown.rows])
        rule = "|" + " ---: |" * len(shown.headings)
        blocks += [f"### {text(shown.title)}", "\n".join([head, rule, *rows])]
    return "\n\n".join(blocks) + "\n"


def latex(summary: Summary) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for shown in summary.displays:
        head, *rows = (
            " & ".join(cell.translate(LATEX) for cell in row) + r" \\"
            for row in [shown.headings, *shown.rows]
        )
        warnings = [*summary.general_warnings, *shown.warnings]
        caption = " ".join([f"{shown.title}.", *warnings]).translate(LATEX)
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{{'r' * len(shown.headings)}}}", r"\toprule", head]
        lines += [r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"
