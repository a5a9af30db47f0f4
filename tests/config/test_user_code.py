"""The user's own models and tasks, from files in the working directory."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch

import memlab
from memlab.analysis import published
from memlab.answers.figures import style as figures
from memlab.cli import main
from memlab.config import user_code
from memlab.errors import SettingError, SweepError
from memlab.models import probes
from memlab.models.user import UserModel
from memlab.sweep.compose import compose
from memlab.tasks.base import Shape
from memlab.training import device
from memlab.training.fit import choose_stack
from tests.support import CPU, CROSSING, curves, job_for, train

EXAMPLES = Path(__file__).parents[2] / "examples"
NET = """\
import torch
from torch import nn
from parts import middle

class Net(nn.Module):
    def __init__(self, shape, kind="plain", leak=False):
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary, 8)
        self.middle, self.leak = middle(kind, 8 * shape.input_length), leak
        self.head = nn.Linear(8 * shape.input_length, shape.target_length * shape.vocabulary)
        self.offset = torch.randn(1) if kind == "constant" else 0

    def forward(self, inputs, targets, dropout):
        x = self.middle(self.embedding(inputs).flatten(1) + self.offset)
        x = x + self.embedding(targets[:, -1])[:, :1] * self.leak
        return self.head(x).unflatten(1, (targets.shape[1], -1))

class OneArgument(Net):
    def forward(self, inputs): ...

class Flat(Net):
    def forward(self, *arguments):
        return super().forward(*arguments).flatten(1)

class Mixer(nn.Module):
    def __init__(self, shape, mix="none", width=4, logits="target_vocabulary", seed=10**6):
        super().__init__()
        self.embedding, self.mix = nn.Embedding(shape.input_vocabulary, width), mix
        self.inner = nn.Parameter(torch.randn(width, width))
        self.scale = self.inner.norm().item() * 0 + 1 if mix == "reads" else 1
        self.head = nn.Linear(width, getattr(shape, logits))

    def forward(self, inputs, targets, dropout):
        x = (self.embedding(inputs) @ self.inner)[:, None]
        if self.mix == "attention":
            x = nn.functional.scaled_dot_product_attention(x, x, x)
        if self.mix == "windows":  # vmap has no rule for its gradient
            x = x.unfold(2, 2, 1).sum(-1)
        return self.head(x.mean(2)).expand(-1, targets.shape[1], -1)

class Heads(nn.Module):
    def __init__(self, shape, size=6, heads=3, how="plain"):
        super().__init__()
        self.embedding, self.heads, self.how = nn.Embedding(shape.vocabulary, size), heads, how
        self.head = nn.Linear(size, shape.vocabulary)
        self.order = torch.arange(shape.input_length)
        if how == "vast":
            self.frozen = nn.Linear(10**6, 10**6).requires_grad_(False)
        if how == "spare":
            self.spare, self.frozen = nn.Linear(2, 2), nn.Linear(3, 3).requires_grad_(False)

    def forward(self, inputs, targets, dropout):
        x = self.embedding(inputs).unflatten(2, (self.heads, -1)).flatten(2)
        if self.how == "arange":
            x = x + self.embedding(torch.arange(inputs.shape[1]))
        if self.how == "attribute":
            x = x * self.order[:, None]
        if self.how == "allowed":
            x = x[:, self.order] * torch.tensor(2.0) * self.order.to(x.device)[:, None]
        if self.how == "branches" and x.sum() > 0:
            x = -x
        return self.head(dropout(x, 0.1 * (self.how == "dropout")))

class OwnBudget(Heads):
    def __init__(self, shape, budget=None, size=6):
        super().__init__(shape, size)
        self.budget = budget

class AnyKeys(OwnBudget):
    def __init__(self, shape, **keys):
        super().__init__(shape, **keys)
"""
PARTS = """\
from torch import nn

def middle(kind, width):
    return {"dropout": nn.Dropout(0.3), "norm": nn.BatchNorm1d(width)}.get(kind, nn.Tanh())
"""
RULES = """\
import random

def total(tokens): return sum(tokens)
def ragged(tokens): return [t for t in tokens if t] or [0]
def noisy(tokens): return [random.randrange(10)]

class Shift:
    def __init__(self, by): self.by = by
    def __call__(self, tokens): return [(t + self.by) % 10 for t in tokens]
"""
OWN = CROSSING[CROSSING.index("study=") :] + " size=20 model._target_=net.Net"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    for name, text in {"net": NET, "parts": PARTS, "rules": RULES}.items():
        (tmp_path / f"{name}.py").write_text(text)
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(user_code, "imported_sources", {})
    monkeypatch.setattr(figures, "write_figures", lambda *_: {})


@pytest.mark.parametrize(
    ("example", "number"), [("my_model.py", 0), ("my_model.py", 1), ("my_task.py", 0)]
)
@pytest.mark.slow
def test_each_example_runs_the_commands_in_its_docstring(example, number, tmp_path):
    text = (EXAMPLES / example).read_text().replace("\\\n", "")
    words = shlex.split(re.findall("python -m memlab (.*)", text)[number])
    assert main([*words, "logger=none"]) == 0
    trials = memlab.load(tmp_path / "results/default").trials
    assert trials["exact_match"].iloc[-1] > 0.9
    assert {"model.channels", "model.width", "task.by"} & set(trials)
    assert not list(tmp_path.rglob("*.pyc"))


@pytest.mark.parametrize("kind", ["plain", "dropout", "norm", "constant"])
@pytest.mark.slow
def test_a_trial_of_any_model_is_the_same_alone_resumed_and_after_another(kind, tmp_path):
    overrides = f"{OWN} model.kind={kind}"
    _, width = choose_stack(job_for(f"{overrides} seed=[0,1]"), CPU)
    assert width == (2 if kind == "plain" else 1)
    before = torch.get_rng_state()
    together = curves(train(f"{overrides} seed=[0,1]", tmp_path / "together"))
    assert torch.equal(before, torch.get_rng_state()) and together[20, 0] != together[20, 1]

    torch.manual_seed(99)
    assert not train(f"{overrides} seed=1", tmp_path / "alone", lambda study: False)
    assert curves(train(f"{overrides} seed=1", tmp_path / "alone"))[20, 1] == together[20, 1]


@pytest.mark.parametrize(("mix", "width"), [("attention", 2), ("windows", 1), ("reads", 2)])
def test_a_model_runs_alone_where_vmap_would_loop_and_nothing_warns(mix, width, recwarn):
    job = job_for(f"{OWN} model._target_=net.Mixer model.mix={mix} seed=[0,1]")
    assert choose_stack(job, CPU)[1] == width and not recwarn


@pytest.mark.parametrize(("logits", "width"), [("target_vocabulary", 3), ("vocabulary", 9)])
def test_logits_may_span_the_targets_vocabulary_or_all_of_it(logits, width):
    code = user_code.load({"_target_": "net.Mixer", "logits": logits}, "model")
    shape = Shape(2, 2, vocabulary=9, target_vocabulary=3, input_vocabulary=9)
    assert UserModel(code=code).resolve(shape).build(shape).head.out_features == width


def test_a_budget_solves_the_named_argument_and_skips_widths_that_do_not_run():
    job = job_for("model._target_=net.Heads model.budget=420 model.budget_solves=size")
    # It has 21 size + 10 parameters: 20 would be nearest, but three heads do not divide it.
    solved = {"size": 21, "budget": 420, "budget_solves": "size"}
    assert job.manifest.group("model") == {"_target_": "net.Heads", **solved}
    assert job.manifest.recipe == job_for("model._target_=net.Heads model.size=21").manifest.recipe


@pytest.mark.parametrize("name", ["OwnBudget", "AnyKeys"])
def test_a_constructor_that_takes_a_budget_gets_it(name):
    job = job_for(f"model._target_=net.{name} model.budget=0.5")
    assert job.model.build(job.shape).budget == job.manifest.settings["model.budget"] == 0.5
    assert job.manifest.recipe["model"]["code"]["arguments"] == {"budget": 0.5}


def test_unused_weights_and_dropout_that_stays_on_are_noted():
    def job(how):
        return job_for(f"model._target_=net.Heads model.how={how} protocol=converged")

    spare = job("spare")
    assert "spare.weight, spare.bias got no gradient" in spare.notes[0]
    assert spare.model.count_frozen(spare.shape) == 12
    assert "has dropout" in job("dropout").notes[0] and not job("plain").notes


@pytest.mark.parametrize(
    ("model", "line"),
    [
        ("net.Heads model.how=arange", "self.embedding(torch.arange"),
        ("net.Heads model.how=attribute", "x * self.order[:, None]"),
        ("net.Heads model.how=allowed", None),
        ("net.Heads model.how=branches", None),
        ("net.Net model.kind=norm", None),
        ("net.Mixer model.mix=attention", None),
        ("my_model.Recurrent", None),
    ],
)
def test_a_tensor_left_on_the_cpu_is_refused_only_if_the_job_takes_a_gpu(model, line, monkeypatch):
    monkeypatch.setattr(device, "usable_gpus", lambda required: (0,))
    monkeypatch.setattr(device, "_gpus_with_room", lambda jobs, gpus, cores: (gpus, 1))
    on_cpu, on_gpu = (job_for(f"model._target_={model} device={d}") for d in ("cpu", "cuda"))
    assert not device.place([on_cpu], 1)[0].gpus
    if line:
        number = NET[: NET.index(line)].count("\n") + 1
        with pytest.raises(SettingError, match=f"net.py, line {number}.* still on the CPU"):
            device.place([on_gpu], 1)
    else:
        assert device.place([on_gpu], 1)[0].gpus == (0,)


def test_a_model_too_large_for_memory_is_refused_unbuilt_and_its_width_is_named(monkeypatch):
    monkeypatch.setattr(probes, "memory_limit", lambda: 6 * 10**9)
    with pytest.raises(SettingError, match=r"^model.width=1000000: .* 1,000,020,000,010 .*6.0 GB"):
        compose(["model._target_=net.Mixer", "model.seed=5000000", "model.width=1000000"])


@pytest.mark.slow
def test_editing_a_model_or_what_it_imports_makes_new_trials_with_the_new_code(tmp_path):
    def run():
        return memlab.run([*OWN.split(), "logger=none", "out=out"]).trials

    def warns_of_an_edit():
        return "data or code was changed" in " ".join(memlab.load("out").summary().warnings)

    old = run()
    assert len(old) == len(run()) == 1 and not warns_of_an_edit()
    (tmp_path / "parts.py").write_text(PARTS.replace("Tanh", "ReLU"))
    both = run()
    assert both["loss"].nunique() == 2
    assert both["configuration"].nunique() == 2
    assert warns_of_an_edit()
    (tmp_path / "net.py").write_text(NET.replace("8", "6"))
    assert run()["configuration"].nunique() == 3


def configurations(overrides):
    return [job.manifest for job in compose([*overrides.split(), "out=out"]).jobs]


def test_subclasses_of_a_built_in_task_pass_neither_for_it_nor_for_each_other(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/__init__.py").write_text("from .impl import A, B")
    source = "from memlab.tasks.random_mapping import RandomMapping as R\n"
    source += "class A(R): ...\nclass B(R): ..."
    (tmp_path / "pkg/impl.py").write_text(source)
    a, b = configurations("task=random_mapping task._target_=pkg.A,pkg.B")
    assert a.recipe != b.recipe and a.settings["task._target_"] == "pkg.A"
    assert not published.threshold(a.recipe) and published.threshold(job_for("").manifest.recipe)
    (tmp_path / "pkg/impl.py").write_text(f"{source}  # edited")
    assert configurations("task=random_mapping task._target_=pkg.A")[0].recipe != a.recipe


def test_an_edit_to_a_package_elsewhere_on_the_path_is_seen_and_run(tmp_path):
    (package := tmp_path / "elsewhere" / "far_away").mkdir(parents=True)
    sys.path.append(str(package.parent))
    (package / "__init__.py").write_text("from .impl import rule")
    loaded = []
    for answer in (1, 2):
        (package / "impl.py").write_text(f"def rule(tokens): return {answer}")
        loaded.append(user_code.load({"_target_": "far_away.rule"}, "task"))
    assert loaded[0].source != loaded[1].source and [code.definition([]) for code in loaded] == [
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("lib", "import sys; sys.path.insert(0, 'lib'); import helper_in_lib as helper"),
        ("here", "import importlib; helper = importlib.import_module('helper_in_here')"),
    ],
)
def test_an_edit_to_a_file_imported_indirectly_is_seen_and_run(folder, line, tmp_path):
    (home := tmp_path / folder.replace("here", "")).mkdir(exist_ok=True)
    (tmp_path / f"uses_{folder}.py").write_text(f"{line}\nrule = helper.rule")
    loaded = []
    for answer in (1, 1, 2):
        (home / f"helper_in_{folder}.py").write_text(f"def rule(tokens): return {answer}")
        loaded.append(user_code.load({"_target_": f"uses_{folder}.rule"}, "task"))
    assert loaded[0].source == loaded[1].source != loaded[2].source
    assert [code.definition([]) for code in loaded] == [1, 1, 2]


@pytest.mark.parametrize(("kind", "names"), [("plain", 1), ("norm", 2)])
def test_a_micro_batch_names_the_trial_if_it_may_change_the_result(kind, names):
    both = configurations(f"{OWN} model.kind={kind} protocol.micro_batch=null,2")
    assert len({repr(manifest.recipe) for manifest in both}) == names


def test_an_edit_during_a_sweep_fails_the_job_and_stores_nothing(tmp_path):
    from memlab.commands import run as run_sweep

    sweep = compose([*OWN.split(), "logger=none", "out=out"])
    (tmp_path / "parts.py").write_text(PARTS.replace("Tanh", "ReLU"))
    with pytest.raises(SweepError, match="edited after the sweep began"):
        run_sweep(sweep)
    assert not list(tmp_path.glob("out/trials/*"))


def test_a_rule_gives_the_data(capsys):
    main(["examples", "task._target_=rules.Shift", "task.by=3", "task.held_out=2", "size=3"])
    main(["examples", "task._target_=rules.total", "task.target_vocabulary=55", "task.held_out=1"])
    rows = [line.split(",")[1:] for line in capsys.readouterr().out.splitlines()]
    examples = [[list(map(int, part.split())) for part in row] for row in rows if row[0] != "input"]
    shifts, totals = examples[:5], examples[5:]
    assert all(target == [(t + 3) % 10 for t in tokens] for tokens, target in shifts)
    assert len(totals) == 11 and all(target == [sum(tokens)] for tokens, target in totals)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model._target_=net.Net model.leak=true", "it sees the answer"),
        ("model._target_=net.Net model.widht=3", "building it failed.*widht"),
        ("model._target_=net.OneArgument", "it returns a NoneType"),
        ("model._target_=net.Heads model.budget=1k", "budget_solves=null: name .* size, heads"),
        ("model._target_=net.Mixer model.budget=5", "model.budget=5: too small"),
        (
            "model._target_=net.Mixer model.budget=1k model.budget_solves=seed",
            "no model.seed",
        ),
        ("model._target_=net.Heads model.heads=0 model.budget=99 model.budget_solves=size", "call"),
        ("model._target_=net.Heads model.how=vast", "frozen weights do not fit"),
        ("model._target_=net.Flat", "its logits have shape"),
        ("model._target_=net.Missing", "no attribute 'Missing'"),
        ("model._target_=nowhere.Net", "No module named 'nowhere'"),
        ("model._target_=rules.random", "subclass of torch.nn.Module"),
        ("model=custom", "write FILE.NAME"),
        ("task._target_=rules.total", "below task.target_vocabulary=10"),
        ("task._target_=rules.ragged", "one length"),
        ("task._target_=rules.noisy", "the same answer"),
        ("task._target_=rules.Shift task.by=a", r"calling it failed \(rules.py, line 9\)"),
        ("study._target_=rules.Shift", "subclass of memlab.study.Study"),
    ],
)
def test_a_mistake_is_refused_before_training(overrides, message):
    with pytest.raises(SettingError, match=message):
        compose(overrides.split())
