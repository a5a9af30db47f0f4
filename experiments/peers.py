"""What researchers use now: Hugging Face's Trainer, and plain PyTorch loops with fused AdamW.

Each function does a little of the work and returns (seconds to set up, seconds per unit of work).
"""

import contextlib
import copy
import io
import itertools
import math
import statistics
import tempfile
import time
from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional as F

from memlab.models.networks import sinusoids


class StockMLP(nn.Module):
    def __init__(self, spec):
        super().__init__()
        assert spec.num_layers == 1
        width = spec.hidden_size
        self.net = nn.Sequential(nn.Linear(100, width), nn.ReLU(), nn.Linear(width, 100))

    def forward(self, input_ids, labels):
        logits = self.net(F.one_hot(input_ids, 10).float().flatten(1)).view(-1, 10, 10)
        return {"loss": F.cross_entropy(logits.view(-1, 10), labels.flatten()), "logits": logits}


class StockTransformer(nn.Module):
    def __init__(self, spec):
        super().__init__()
        width = spec.hidden_size
        layer = nn.TransformerDecoderLayer(width, spec.num_heads, spec.d_ff, batch_first=True)
        self.embedding, self.head = nn.Embedding(10, width), nn.Linear(width, 10)
        self.decoder = nn.TransformerDecoder(layer, spec.num_layers)
        self.register_buffer("positions", sinusoids(10, width))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(10))

    def forward(self, input_ids, labels):
        x = self.embedding(input_ids) + self.positions
        logits = self.head(self.decoder(x, x, tgt_mask=self.mask, tgt_is_causal=True))
        return {"loss": F.cross_entropy(logits.view(-1, 10), labels.flatten()), "logits": logits}


class FusedGPT(nn.Module):
    """In nanoGPT's manner: one projection for query, key and value, and fused attention."""

    def __init__(self, spec, shape):
        super().__init__()
        width, self.heads = spec.hidden_size, spec.num_heads
        self.tokens = nn.Embedding(shape.vocabulary, width)
        self.positions = nn.Parameter(0.02 * torch.randn(spec.passes_per_example(shape), width))
        self.layers = nn.ModuleList(
            nn.ModuleList(
                [
                    nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
                    nn.Linear(width, width),
                    nn.Sequential(
                        nn.LayerNorm(width),
                        nn.Linear(width, spec.d_ff),
                        nn.GELU(),
                        nn.Linear(spec.d_ff, width),
                    ),
                ]
            )
            for _ in range(spec.num_layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, shape.vocabulary))

    def forward(self, inputs, targets):
        x = self.tokens(torch.cat([inputs, targets[:, :-1]], 1)) + self.positions
        for project, mix, feed_forward in self.layers:
            q, k, v = project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + mix(attended.transpose(1, 2).flatten(2))
            x = x + feed_forward(x)
        logits = self.head(x[:, -targets.shape[1] :])
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def _probe(job, spec):
    examples = job.task.training_set(spec.seed, spec.size)
    model = {"mlp": StockMLP, "transformer": StockTransformer}[job.model.name](job.model)
    return model, torch.tensor(examples.inputs).long(), torch.tensor(examples.targets).long()


def _stepper(model, protocol, total):
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": rate}
        for decays, rate in ((True, protocol.weight_decay), (False, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, protocol.lr, (protocol.beta1, protocol.beta2), fused=True)
    parameters, done = list(model.parameters()), 0

    def step(loss):
        nonlocal done
        for group in optimizer.param_groups:
            group["lr"] = protocol.lr * (1 - done / total)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, protocol.clip, foreach=True)
        optimizer.step()
        done += 1

    return step


def plain_epochs(job, spec, epochs):
    start = time.perf_counter()
    model, inputs, labels = _probe(job, spec)
    step = _stepper(model, job.protocol, 500 * math.ceil(spec.size / 32))
    marks = [time.perf_counter()]
    for _ in range(epochs):
        model.train()
        for batch in torch.randperm(spec.size).split(32):
            step(model(inputs[batch], labels[batch])["loss"])
        model.eval()
        with torch.inference_mode():
            out = model(inputs, labels)
            out["loss"].item(), (out["logits"].argmax(2) == labels).all().item()
        marks.append(time.perf_counter())
    return _timing(start, marks)


def trainer_epochs(job, spec, epochs):
    import transformers

    start, marks = time.perf_counter(), []
    model, inputs, labels = _probe(job, spec)
    data = [{"input_ids": x, "labels": y} for x, y in zip(inputs, labels, strict=True)]

    class Clock(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            marks.append(time.perf_counter())

        on_evaluate = on_train_begin

    def accuracy(result):
        return {"exact": float((result.predictions.argmax(2) == result.label_ids).all(1).mean())}

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=epochs,
            per_device_train_batch_size=32,
            eval_strategy="epoch",
            learning_rate=job.protocol.lr,
            weight_decay=job.protocol.weight_decay,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
        )
        transformers.Trainer(
            model,
            arguments,
            train_dataset=data,
            eval_dataset=data,
            compute_metrics=accuracy,
            callbacks=[Clock()],
        ).train()
    return _timing(start, marks)


def _timing(start, marks):
    """The first epoch warms up, so it counts as set-up beyond what later ones take."""
    steady = statistics.mean(b - a for a, b in itertools.pairwise(marks[1:]))
    return max(marks[1] - start - steady, 0), steady


def plain_gpt(job, device, compiled):
    """A function that does `count` updates."""
    examples = job.task.training_set(0, job.sizes[0])
    parts = examples.inputs, examples.targets
    inputs, targets = (torch.tensor(part, device=device).long() for part in parts)
    model = FusedGPT(job.model, job.task.shape).to(device)
    step = _stepper(model, job.protocol, job.protocol.max_updates)
    forward = torch.compile(model) if compiled else model

    def updates(count):
        for _ in range(count):
            batch = torch.randint(len(inputs), (job.protocol.batch_size,), device=device)
            with torch.autocast(device.type, torch.bfloat16, job.protocol.precision == "bf16"):
                loss = forward(inputs[batch], targets[batch])
            step(loss)

    return updates


def plain_classifier(job):
    """The same for an MLP on real inputs."""
    examples = job.task.training_set(0, job.sizes[0])
    inputs = torch.tensor(job.task.vectors.values[examples.inputs[:, 0]]).flatten(1)
    labels = torch.tensor(examples.targets[:, 0]).long()
    sizes = [inputs.shape[1], *[job.model.hidden_size] * job.model.num_layers]
    hidden = [part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(sizes[-1], job.shape.target_vocabulary))
    step = _stepper(model, job.protocol, job.protocol.max_updates)

    def updates(count):
        for batch in torch.randint(len(inputs), (count, job.protocol.batch_size)):
            step(F.cross_entropy(model(inputs[batch]), labels[batch]))

    return updates


def plain_stage(job, model, sets, replay, updates, scored_at):
    """Trains on the last of `sets`, with a share of each batch from the first; returns recall."""
    protocol, (old, *_), new = job.protocol, sets, sets[-1]
    inputs, labels = (torch.cat(part) for part in zip(old, new, strict=True))
    step = _stepper(model, protocol, math.inf)
    replayed, first_new = round(replay * protocol.batch_size), len(old[0])
    rows = torch.randint(first_new, len(inputs), (updates, protocol.batch_size))
    rows[:, :replayed] = torch.randint(first_new, (updates, replayed))
    for update, batch in enumerate(rows, 1):
        step(model(inputs[batch], labels[batch])["loss"])
        if update in scored_at:
            with torch.inference_mode():
                right = [(model(x, y)["logits"].argmax(2) == y).all(1) for x, y in sets]
                recall = [each.float().mean().item() for each in right]
    return recall


def plain_forgetting(job, trace, learned):
    """Repeats a run of a forgetting study, and returns its old recall at the end.

    Like memlab it learns the old set once: `learned` keeps the model of each seed.
    """
    (first,), (second,), seed = trace.first_stages, trace.trials, trace.run.seed
    torch.manual_seed(seed)
    model, inputs, labels = _probe(job, replace(first.spec, size=2 * first.spec.size))
    sets = list(zip(inputs.chunk(2), labels.chunk(2), strict=True))
    if seed not in learned:
        plain_stage(job, model, sets[:1], 0, first.budget, set(first.curve["updates"]))
        learned[seed] = model
    model, scored_at = copy.deepcopy(learned[seed]), set(second.curve["updates"])
    return plain_stage(job, model, sets, job.study.replay, second.budget, scored_at)[0]


def _membership_pool(job):
    """The inputs and the labels of a membership study's pool."""
    examples = job.task.training_set(job.seeds[0], job.sizes[0])
    inputs = torch.tensor(job.task.vectors.values[examples.inputs[:, 0]]).flatten(1)
    return inputs, torch.tensor(examples.targets[:, 0]).long()


def _decaying_adam(parameters, protocol):
    """Returns a function that makes one update, given its loss and its number. It does not clip."""
    betas = protocol.beta1, protocol.beta2
    optimizer = torch.optim.Adam(parameters, protocol.lr, betas, fused=True)

    def step(loss, update):
        optimizer.param_groups[0]["lr"] = protocol.lr * (1 - update / protocol.max_updates)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def plain_membership(job, models):
    """Trains one-layer MLPs on halves of the pool, in turn; returns their accuracy on the pool."""
    (inputs, labels), protocol, width = _membership_pool(job), job.protocol, job.model.hidden_size
    accuracies = []
    for _ in range(models):
        half = torch.randperm(len(inputs))[: len(inputs) // 2]
        head = nn.Linear(width, job.shape.target_vocabulary)
        model = nn.Sequential(nn.Linear(inputs.shape[1], width), nn.ReLU(), head)
        step = _decaying_adam(model.parameters(), protocol)
        batches = half[torch.randint(len(half), (protocol.max_updates, protocol.batch_size))]
        for update, batch in enumerate(batches):
            step(F.cross_entropy(model(inputs[batch]), labels[batch]), update)
        with torch.inference_mode():
            accuracies.append((model(inputs).argmax(1) == labels).float().mean().item())
    return statistics.mean(accuracies)


def stacked_membership(job, models):
    """Does the same with all the models' weights stacked by hand, in batched matrix products."""
    (inputs, labels), protocol, width = _membership_pool(job), job.protocol, job.model.hidden_size
    features, classes = inputs.shape[1], job.shape.target_vocabulary

    def weights(rows, columns, fan_in):
        return nn.Parameter((2 * torch.rand(models, rows, columns) - 1) / math.sqrt(fan_in))

    first, first_bias = weights(features, width, features), weights(1, width, features)
    head, head_bias = weights(width, classes, width), weights(1, classes, width)

    def logits(x):
        return torch.baddbmm(head_bias, torch.baddbmm(first_bias, x, first).relu(), head)

    halves = torch.rand(models, len(inputs)).argsort(1)[:, : len(inputs) // 2]
    step = _decaying_adam([first, first_bias, head, head_bias], protocol)
    for update in range(protocol.max_updates):
        batch = halves.gather(1, torch.randint(halves.shape[1], (models, protocol.batch_size)))
        step(models * F.cross_entropy(logits(inputs[batch]).mT, labels[batch]), update)
    with torch.inference_mode():
        return (logits(inputs.expand(models, -1, -1)).argmax(2) == labels).float().mean().item()
