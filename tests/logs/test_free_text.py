"""A log of printed lines gets advice that works when it is followed."""

import shlex

import pandas as pd
import pytest

from memlab.cli import main

PRINTED = {
    "bars": "Step {step} | loss:0.500 val_acc:{accuracy}",
    "logging": "2025-01-31 12:00:00,123 - INFO - step={step}, lr=1e-03, val/acc={accuracy}",
    "dictionary": "{{'loss': 0.5, 'step': {step}, 'eval_accuracy': {accuracy}}}",
    "words": "global_step {step}: train loss 0.5, val_accuracy {accuracy:.0%}",
}


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(line, id=name, marks=() if name == "bars" else pytest.mark.slow)
        for name, line in PRINTED.items()
    ],
)
def test_the_advice_gives_the_logs_crossings(
    line, write, tmp_path, monkeypatch, capsys, no_figures
):
    monkeypatch.chdir(tmp_path)
    accuracies = {100: 0.25, 200: 0.5, 300: 0.75}
    lines = [line.format(step=step, accuracy=accuracy) for step, accuracy in accuracies.items()]
    path = write("\n".join(["Starting, on the CPU", *lines, "Done"]), "it's/run 1.log")
    assert main(["analyze", str(path), "out=o", "levels=0.5"]) == 2
    cause, imports, conversion, advice = capsys.readouterr().err.splitlines()
    assert "is printed text and no table" in cause

    exec(f"{imports.strip()}\n{conversion.strip()}", {})
    command = advice.partition("python -m memlab ")[2].replace("size=N", "size=50")
    assert main(shlex.split(command)) == 0
    assert pd.read_csv("o/curves.csv").set_index("updates")["val"].to_dict() == accuracies
    assert pd.read_csv("o/crossings.csv")["updates"].tolist() == [200]
