import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn
from torch.nn import functional as F

from memlab.analysis import published
from memlab.errors import SettingError
from memlab.models.layers import Dropout
from memlab.models.specs import fit_budget
from memlab.training.stack import initial_model
from tests.stock import StockTransformer
from tests.support import GPT, MLP, TRANSFORMER, job_for, train

KEY = torch.tensor([12345, -678], dtype=torch.int32)
TASKS = [
    "task=random_mapping task.suffix_bits=2",
    "task=needleman_wunsch task.length=2 task.held_out=20 task.encoding=char",
    "task=addition task.digits=2 task.held_out=20",
    "task=multiplication task.digits=2 task.held_out=20",
]


def parameters(job):
    return sum(p.numel() for p in initial_model(job, 0).parameters())


@pytest.mark.slow
def test_the_budget_solver_gives_all_15_published_widths():
    rows = [
        r for r in published.rows("thresholds") if "mlp" in r["sweep"] and r["num_layers"] != "0"
    ]
    assert len(rows) == 15
    for row in rows:
        job = job_for(f"model.budget={row['sweep'][4:]} model.num_layers={row['num_layers']}")
        assert job.model.hidden_size == int(row["hidden_size"])


def test_the_solved_d_ff_is_the_nearest_to_the_budget():
    base = "model=transformer model.num_layers=2"
    d_ff = job_for(f"{base} model.budget=150k").model.d_ff
    misses = [
        abs(parameters(job_for(f"{base} model.d_ff={d_ff + d}")) - 150_000) for d in (-1, 0, 1)
    ]
    assert misses[1] == min(misses)


@given(st.integers(500, 10**5), st.integers(1, 3), st.integers(1, 3), st.integers(1, 2))
def test_the_solver_agrees_with_trying_every_width(budget, step, builds_at, runs_at):
    def multiple(width, of):
        if width % of:
            raise SettingError("not this width")
        return width**2 + 5 * width

    widths = [w for w in range(1, 400) if not (w % step or w % builds_at or w % runs_at)]
    best = min(widths, key=lambda w: abs(multiple(w, 1) - budget))
    count, check = (lambda w: multiple(w, builds_at)), (lambda w: multiple(w, runs_at))
    assert fit_budget(count, budget, "width", None, step, check) == best


@pytest.mark.parametrize("fixed", ["", "model.d_ff=40"])
def test_a_gpts_budget_gives_the_nearest_width_that_its_heads_divide(fixed):
    base = f"model=gpt model.num_heads=4 {fixed}"
    job = job_for(f"{base} model.budget=30k")
    width = job.manifest.settings["model.hidden_size"]
    near = [job_for(f"{base} model.hidden_size={width + d}") for d in (-4, 0, 4)]
    assert min(near, key=lambda job: abs(parameters(job) - 30_000)) is near[1]
    assert job.manifest.recipe == near[1].manifest.recipe
    assert job.model.resolve(job.shape) == job.model


def test_known_parameter_counts():
    assert parameters(job_for("model.num_layers=0 model.budget=90k")) == 10_100
    assert parameters(job_for("model=transformer model.d_ff=768")) == 134_090


def test_depth_gives_the_papers_gpt_and_each_dimension_can_be_set_alone():
    def shape(overrides):
        model = job_for(f"model=gpt {overrides}").model
        return model.num_layers, model.num_heads, model.hidden_size, model.d_ff

    assert shape("model.depth=6") == (6, 6, 384, 1536)
    assert shape("model.depth=6 model.num_heads=12 model.num_layers=2") == (2, 12, 384, 1536)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.split()[0])
@pytest.mark.parametrize(
    "model", [MLP, f"{TRANSFORMER} model.positions=learned", GPT], ids=["mlp", "transformer", "gpt"]
)
@pytest.mark.slow
def test_every_model_runs_both_studies_on_every_task(model, task, tmp_path):
    search = f"{model} {task} protocol.max_epochs=4 study.max_size=2"
    crossing = f"{model} {task} study=crossing size=9 protocol.batch_size=4 protocol.max_updates=3"
    job = job_for(search)
    for trial in (train(search, tmp_path)[0], *train(crossing, tmp_path)):
        assert trial.parameters == parameters(job) == job.model.count_parameters(job.task.shape)
        assert trial.outcome in ("fitted", "budget") and trial.last("loss") > 0


def test_the_transformer_starts_from_the_stock_distributions_with_equal_layers():
    ours = initial_model(job_for("model=transformer model.num_layers=2"), 0)
    torch.manual_seed(0)
    fresh = nn.TransformerDecoderLayer(64, 4, 256).state_dict()
    first, second = StockTransformer(ours).decoder.layers
    for name, weights in first.state_dict().items():
        assert torch.equal(weights, second.state_dict()[name])
        assert stats.ks_2samp(weights.flatten(), fresh[name].flatten()).pvalue > 0.001, name


def test_dropout_is_wherever_the_stock_layer_has_it(monkeypatch):
    """The stock decoder, handed our masks in the order in which it asks for them, is our model."""
    ours = initial_model(job_for(TRANSFORMER), 0)
    stock, masks, rates = StockTransformer(ours, dropout=0.1), Dropout(KEY), []

    def dropout(x, p, *_):
        rates.append(p)
        return masks(x, p)

    def attention(q, k, v, mask, rate, causal):
        scores = q @ k.mT / q.shape[-1] ** 0.5
        if causal:
            scores = scores + nn.Transformer.generate_square_subsequent_mask(10)
        return dropout((scores if mask is None else scores + mask).softmax(-1), rate) @ v

    inputs = torch.randint(10, (5, 10), generator=torch.Generator().manual_seed(0))
    expected = ours(inputs, inputs, Dropout(KEY))
    assert not torch.allclose(expected, ours(inputs, inputs, Dropout()), atol=1e-2)
    monkeypatch.setattr(F, "dropout", dropout)
    monkeypatch.setattr(F, "scaled_dot_product_attention", attention)
    torch.testing.assert_close(stock(inputs, inputs), expected)
    assert rates == [0.1] * 12


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_masks_have_the_right_rate_and_scale_and_are_independent(rate):
    ones, first = torch.ones(200, 1000), Dropout(KEY)
    masks = [first(ones, rate), first(ones, rate)]
    masks += [
        Dropout(KEY + torch.tensor(step, dtype=torch.int32))(ones, rate)
        for step in ([987654, -55555], [0, 1])
    ]
    masks += [masks[0].roll(1, 0), masks[0].roll(1, 1)]
    for mask in masks:
        assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
        assert stats.binomtest(int((mask == 0).sum()), mask.numel(), rate).pvalue > 0.001
    for a, b in itertools.combinations(masks, 2):
        assert abs(stats.pearsonr(a.flatten(), b.flatten()).statistic) < 0.01
