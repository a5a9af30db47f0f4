"""A call from Python asks for the same jobs as the command that says the same."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from torch import nn

from memlab.errors import SettingError
from memlab.studies.final import FinalStudy
from memlab.sweep import arguments
from memlab.sweep.arguments import Call
from memlab.sweep.compose import compose

X = np.random.default_rng(0).normal(3, 2, (12, 4)).astype(np.float32)
Y = np.arange(12) % 3
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(kind=Y)
FINAL = {"study": "final", "settings": {"size": 12}}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep_of(overrides=(), **keywords):
    return Call(**keywords).compose(overrides, None)


def linear(inputs=4, classes=3):
    return nn.Linear(inputs, classes)


def test_python_values_give_the_jobs_of_the_same_words():
    words = (
        "study=final model=gpt size=[20,1k] seed=[0,1,2] protocol.lr=1e-5,0.1 protocol.clip=null"
    )
    typed = compose([*words.split(), "kernels=false", "model.depth=1"])
    called = sweep_of(
        ["model.depth=1"],
        study=FinalStudy,
        model="gpt",
        settings={
            "size": (20, "1k"),
            "seed": range(3),
            "protocol": {"clip": None},
            "kernels": False,
        },
        sweep={"protocol.lr": np.array([1e-5, 0.1])},
    )
    assert [row.config for row in called.rows] == [row.config for row in typed.rows]
    assert called.command.text().startswith("python -m memlab ")


VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**6), 10**6),
    st.floats(allow_nan=False),
    st.sampled_from(["null", "True", "1e3", "5k", "30%", "a,b", "${x}", "range(3)", "it's \\"]),
    st.text("a1 ,'\"[]{}=é/.$", max_size=5),
)


@given(VALUES | st.lists(VALUES, max_size=2))
def test_hydra_reads_any_value_back_as_it_was(value):
    (override,) = OverridesParser.create().parse_overrides([arguments._word("key", [value])])
    read = OmegaConf.to_container(OmegaConf.create({"key": override.value()}), resolve=True)
    assert repr(read["key"]) == repr(value)


def test_models_are_swept_beside_a_built_in_one_and_may_have_names():
    models = ["mlp", linear, partial(linear, 4), lambda: linear()]
    sweep = sweep_of(data=(X, Y), sweep={"model": models}, **FINAL)
    labels = ["model=mlp", "model=linear_2", "model=linear_3", "model=model"]
    assert [row.label for row in sweep.rows] == labels
    assert sweep.command.text().endswith("sweep={'model': ['mlp', linear, ..., ...]})")
    sweep = sweep_of(data=(X, Y), sweep={"model": {"as built": linear(), "né": linear}}, **FINAL)
    targets = [job.manifest.settings["model._target_"] for job in sweep.jobs]
    assert targets == ["<python>.as built", "<python>.né"]


@pytest.mark.parametrize(
    ("model", "data", "as_given"),
    [
        ("mlp", {"data": (X, Y)}, False),
        (linear, {"data": (X, Y)}, True),
        (linear, {"data": torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))}, True),
        (linear, {"data": TABLE, "target": "kind"}, False),
        (linear(), {"data": TABLE, "target": "kind"}, True),
    ],
)
def test_a_model_of_ones_own_gets_its_arrays_unscaled(model, data, as_given):
    (job,) = sweep_of(model=model, **data, **FINAL).jobs
    expected = X if as_given else (X - X.mean(0)) / X.std(0)
    np.testing.assert_allclose(np.sort(job.vectors.values, 0), np.sort(expected, 0), atol=1e-5)


def test_a_trials_name_holds_the_data_and_the_values_that_the_model_closes_over():
    def name(width=2, labels=Y, out="here"):
        def model():
            return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 3))

        (job,) = sweep_of(model=model, data=(X.copy(), labels), out=out, **FINAL).jobs
        return job.any_spec().name

    relabelled = np.where(np.arange(12) == 5, 0, Y)
    assert name() == name(out="elsewhere")
    assert len({name(), name(width=3), name(labels=relabelled)}) == 3


def test_a_subclass_of_a_built_in_study_gets_that_studys_settings():
    class Mine(FinalStudy):
        pass

    (job,) = sweep_of(study=Mine, settings={"size": 5, "study.train_sample": 3}).jobs
    assert isinstance(job.study, Mine) and job.study.train_sample == 3


WITH_NAN = np.where(np.arange(48).reshape(12, 4) == 9, np.nan, X)
REFUSED = [
    ({"data": (WITH_NAN, Y)}, "(?i)nan|finite|missing"),
    ({"data": (X, Y[:5])}, "12 inputs and 5 targets"),
    ({"data": (X, np.where(np.arange(12), Y, 7)), "model": linear}, "the labels have 4 classes"),
    ({"data": (X[:, :3], Y), "model": linear}, r"inputs of the shape \[batch, 3\] failed"),
    ({"data": (X, Y), "model": linear(), "overrides": ["model.width=3"]}, "already built"),
    ({"data": (X, Y), "overrides": ["task=digits"]}, "task: two arguments"),
    ({"validation": (X, Y)}, "data: validation="),
    ({"overrides": ["study=bits"]}, "study: two arguments"),
    ({"overrides": "study=bits"}, "overrides: give a list"),
    ({"overrides": {"seed": 0}}, "a dict as settings="),
    ({"sweep": {"size": [1, 2]}}, "size: two arguments"),
    ({"sweep": {"protocol.lr": 0.1}}, "give protocol.lr a list"),
    ({"sweep": "mlp_10k"}, "a preset is an override"),
    ({"sweep": {"model": [lambda: nn.Linear(4, n) for n in (2, 3)]}}, "made in a loop"),  # noqa: B023
    ({"settings": {"size": 5, "protocol.lr": [0.1, 1]}}, "give it in sweep="),
    ({"settings": {"size": 5, "lr": 0.1}}, "did you mean protocol.lr"),
    ({"model": object()}, "model: cannot be a"),
    ({"model": ...}, "in the place of the dots"),
]


@pytest.mark.parametrize(("keywords", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_mistake_is_refused_in_one_line_and_leaves_no_file(keywords, message, tmp_path):
    with pytest.raises(SettingError, match=message) as refusal:
        sweep_of(**FINAL | keywords)
    assert "\n" not in str(refusal.value) and not list(tmp_path.iterdir())
