"""The functions that a script or a notebook calls. Each imports the rest when it is called."""

import gc
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from memlab.report.results import Results


def run(
    overrides: Sequence[str] = (),
    config_dir: str | Path | None = None,
    *,
    study: Any = None,
    model: Any = None,
    tokenizer: Any = None,
    data: Any = None,
    validation: Any = None,
    target: str | int | None = None,
    settings: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
) -> "Results":
    """Runs a study, prints its answer, and returns its tables and figures.

    Only the trials that `out` lacks are trained. So the same call again trains nothing, or carries
    on after an interruption, while a change to the model's code or to the data trains anew.

    Example:
        ```python
        import memlab
        import torch
        from torch import nn

        x = torch.randn(400, 8, generator=torch.Generator().manual_seed(0))
        y = (x[:, 0] * x[:, 1] > 0).long()
        results = memlab.run(
            study="final",
            model=lambda: nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 2)),
            data=(x[:300], y[:300]),
            validation=(x[300:], y[300:]),
            settings={"protocol.lr": 1e-2, "protocol.max_updates": 1000, "seed": [0, 1, 2]},
            sweep={"task.noise": [0, 0.3]},
            out="results/example",
        )
        print(results.trials[["task.noise", "seed", "loss"]])
        ```

    Args:
        overrides: Words as on the command line, such as `["+sweep=mlp_10k", "seed=0"]`.
        config_dir: A folder of your own config files, as for `--config-dir`.
        study: A study's name, such as `"membership"`, or a `memlab.study.Study` class or instance.
        model: A built-in model's name, such as `"mlp"`; a function or class that builds a module,
            which is called anew for each trial; a module, whose weights every trial starts from;
            or a `transformers` causal language model. An ordinary classifier maps a batch of
            inputs to logits of the shape [batch, classes]. Your own objects are never trained.
        tokenizer: The tokenizer of a `transformers` model.
        data: A pair (inputs, targets) of arrays, tensors or lists of strings; a DataFrame; a
            Hugging Face `Dataset`; or a torch `Dataset` of pairs. A copy is kept in `out`.
        validation: More examples, to validate on, in any of those forms.
        target: The name of the target's column, if `data` is a table.
        settings: Values by their command-line keys, such as `{"protocol.lr": 1e-2}`. A class or
            a function may stand for `protocol.optimizer` or `task`, or among the `metrics`.
        sweep: A list of values for each key. Every combination is run, and they are compared.
            Models may also be given with names, as in `{"model": {"small": f, "large": g}}`.
        out: The results folder. The default is `results/default`, or that of a preset.

    Returns:
        The results of this call's configurations. Each table is a DataFrame, such as
        `results.trials`, and `results.summary()` is the answer. A call with overrides alone
        returns the whole folder's results, as `load` does.

    Raises:
        SettingError: Before any training, if a setting, the data or the model cannot be used.
        SweepError: If a job failed or was interrupted. What did finish is stored.
    """
    from memlab import commands
    from memlab.sweep.arguments import Call

    call = Call(study, model, tokenizer, data, validation, target, settings, sweep, out)
    try:
        checked = call.compose(overrides, config_dir)
        return commands.run(checked, whole_folder=call.is_empty)
    finally:
        gc.unfreeze()  # the caller's objects were frozen along with Lightning's


def load(out: str | Path) -> "Results":
    """Reads a results folder. Nothing is trained or written, and no code that it names is run.

    Args:
        out: The folder.

    Returns:
        The tables, findings and figures of all its configurations.
    """
    from memlab.report import reading

    return reading.read_results(reading.open_folder(out))


def analyze(
    files: str | Path | Iterable[str | Path],
    out: str | Path | None = None,
    levels: Sequence[float] | None = None,
    columns: Mapping[str, str | None] | None = None,
    **options: Any,
) -> "Results":
    """Finds when the runs in another trainer's logs reached each accuracy, as `analyze` does.

    Args:
        files: The logs.
        out: A folder for the tables and figures. Without it, nothing is written or printed.
        levels: The accuracies whose crossings are timed.
        columns: The log's name for each of memlab's columns, such as `{"val": "val_acc"}`.
        **options: The command's other options, such as `place`, `percent` and `baseline`.

    Returns:
        The same tables as a crossing study's.
    """
    from memlab.logs.analyze import analyze_logs

    return analyze_logs(files, out, levels, columns or {}, options)
