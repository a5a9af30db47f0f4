"""Times an update of a LoRA adapter in memlab, in two plain peft loops and in `Trainer`.

    python -m experiments.adapter_benchmark [chat] [overrides ...]

The default is pythia-14m on a phone book; `chat` is SmolLM2-135M-Instruct on short questions.
All start from one adapter and get the same batches. They take turns of one update on one thread,
and each is charged its processor time, so that other work on the machine slows all alike.
Peak memory is measured apart, in a new process for each.
"""

import contextlib
import io
import json
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pandas as pd
import torch
import transformers
from peft import PeftModel
from torch.nn import functional as F

from memlab.models.pretrained.hub import quiet
from memlab.sweep.compose import compose
from memlab.tasks.phone_book import SYLLABLES
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.solo import SoloStack

CPU = torch.device("cpu")
IGNORED = -100  # the label of a token that is not scored
SETTINGS = (
    "model=pretrained study=crossing protocol.lr=1e-3 protocol.schedule=constant "
    "protocol.warmup_updates=0 protocol.eval_every=16 logger=none"
)
PHONE_BOOK = (
    "model.source=EleutherAI/pythia-14m model.lora.rank=1 task=phone_book task.digits=4 size=1024 "
    "protocol.batch_size=32 protocol.max_updates=16"
)
CHAT = (
    "model.source=HuggingFaceTB/SmolLM2-135M-Instruct model.lora.rank=8 task=file size=64 "
    "protocol.batch_size=16 protocol.max_updates=4"
)
QUESTIONS = (
    "Where was {} born?",
    "In which town does {} live?",
    "{} went to school in which town?",
    "Name the town where {} works.",
)
TOWNS = "Dublin", "Oslo", "Lima", "Cairo", "Kyoto", "Quito", "Porto", "Buenos Aires"


def chat_facts(folder):
    """Writes made-up questions and answers to a file, and returns the settings that use it."""
    draw = random.Random(0)
    path = Path(folder, "facts.jsonl")
    names = ("{}{} {}{}".format(*draw.sample(SYLLABLES, 4)).title() for _ in range(64))
    facts = (
        {"input": draw.choice(QUESTIONS).format(n), "target": draw.choice(TOWNS)} for n in names
    )
    path.write_text("\n".join(map(json.dumps, facts)))
    return [*CHAT.split(), f"task.path={path}"]


class RecordingStack(SoloStack):
    """memlab's own updates, each with its loss kept."""

    def find_gradients(self, batch):
        """Sets the gradients, and keeps the loss."""
        self.loss = super().find_gradients(batch)
        return self.loss


def memlab_updates(job):
    """Returns a stack with one trial, and a function that updates it and returns the loss."""
    stack = RecordingStack(job, StackData(job, CPU), 1)
    slot = stack.admit(job.any_spec(job.sizes[0]))

    def update(_):
        slot.next_evaluation = slot.updates + 1
        stack.training_step(stack.data.segment(), 0)
        return float(stack.loss)

    return stack, update


def library_batches(job, slot):
    """Returns a trial's batches as the library takes them: padded, with labels and a mask."""
    shape = job.shape
    batches = []
    for rows in slot.sampler.batches(0, slot.budget):
        texts, labels = [], []
        for row in slot.tokens[rows].long():
            prompt, answer = row.tensor_split([shape.input_length])
            prompt, answer = prompt[prompt != shape.padding], answer[shape.scored(answer)]
            texts.append(torch.cat([prompt, answer]))
            labels.append(torch.cat([torch.full_like(prompt, IGNORED), answer]))
        columns = {"input_ids": (texts, shape.end_token), "labels": (labels, IGNORED)}
        columns["attention_mask"] = [torch.ones_like(text) for text in texts], 0
        pad = torch.nn.utils.rnn.pad_sequence
        batches.append({key: pad(rows, True, filler) for key, (rows, filler) in columns.items()})
    return batches


def library_model(job, adapter):
    """Loads the job's model with peft and transformers, with the adapter in a folder."""
    with quiet():
        base = transformers.AutoModelForCausalLM.from_pretrained(
            job.model.source, dtype=torch.float32, use_cache=False
        )
        return PeftModel.from_pretrained(base, adapter, is_trainable=True)


def whole_loss(model, batch):
    """Returns the usual loss, for which the library computes logits at every position."""
    return model(**batch).loss


def scored_loss(model, batch):
    """Returns the loss of a more careful loop, with logits only where a token is scored."""
    states = model.get_decoder()(batch["input_ids"]).last_hidden_state[:, :-1]
    labels = batch["labels"][:, 1:]
    scored = labels != IGNORED
    return F.cross_entropy(model.get_output_embeddings()(states[scored]), labels[scored])


LOOPS = {"peft loop": whole_loss, "peft loop, scored logits": scored_loss}


def loop_updates(job, model, find_loss):
    """Returns a function that makes a plain loop's update on a batch, and returns the loss."""
    trained = [p for p in model.parameters() if p.requires_grad]
    protocol = job.protocol
    optimizer = torch.optim.AdamW(trained, protocol.lr, **protocol.adamw_arguments, fused=True)

    def update(batch):
        optimizer.zero_grad()
        (loss := find_loss(model, batch)).backward()
        if protocol.clip:
            torch.nn.utils.clip_grad_norm_(trained, protocol.clip)
        optimizer.step()
        return loss.item()

    return update


def take_turns(job, model, batches, others):
    """Runs `Trainer`, and after each of its updates one of each other contender."""
    rows = []
    protocol = job.protocol

    class Turns(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            self.start = time.process_time()

        def on_log(self, arguments, state, control, logs, **_):
            if "loss" in logs:
                rows.append(("Trainer", time.process_time() - self.start, logs["loss"]))
                for name, update in others.items():
                    start = time.process_time()
                    loss = update(batches[state.global_step - 1])
                    rows.append((name, time.process_time() - start, loss))
                self.start = time.process_time()

    class InOrder(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(batches)

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=len(batches),
            per_device_train_batch_size=1,
            logging_steps=1,
            learning_rate=protocol.lr,
            lr_scheduler_type="constant",
            adam_beta1=protocol.beta1,
            adam_beta2=protocol.beta2,
            adam_epsilon=protocol.eps,
            max_grad_norm=protocol.clip or 0,
            weight_decay=protocol.weight_decay,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
        )
        with quiet():
            transformers.Trainer(
                model, arguments, lambda one: one[0], InOrder(), callbacks=[Turns()]
            ).train()
    return pd.DataFrame(rows, columns=["contender", "seconds", "loss"])


def peak_megabytes(contender, words, adapter):
    """Returns the most memory that this process takes to load the model and make two updates."""
    (job,) = compose([*SETTINGS.split(), *words]).jobs
    with arithmetic(job, CPU):
        slot = StackData(job, CPU).make_slot(job.any_spec(job.sizes[0]))
        if contender == "memlab":
            stack, update = memlab_updates(job)
            stack.models[0].model.save_pretrained(adapter, save_embedding_layers=False)
        else:
            update = loop_updates(job, library_model(job, adapter), LOOPS[contender])
        for batch in library_batches(job, slot)[:2]:
            update(batch)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def memory(words):
    """Returns each contender's peak. Call it first: a new process inherits its parent's peak."""
    with (
        tempfile.TemporaryDirectory() as adapter,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        return {n: pool.apply(peak_megabytes, (n, words, adapter)) for n in ("memlab", *LOOPS)}


def benchmark(words):
    """Returns each contender's median time for an update, and how far its losses are off.

    The reference is the plain loop in float64, since pythia's large logits cost float32 its digits.
    """
    job, limited = compose([*SETTINGS.split(), *words, "model.answers=all,task"]).jobs
    with arithmetic(job, CPU), tempfile.TemporaryDirectory() as adapter:
        stack, update = memlab_updates(job)
        stack.models[0].model.save_pretrained(adapter, save_embedding_layers=False)
        others = {n: loop_updates(job, library_model(job, adapter), LOOPS[n]) for n in LOOPS}
        others |= {"memlab": update, "memlab, answers=task": memlab_updates(limited)[1]}
        batches = library_batches(job, stack.data.slots[0])
        turns = take_turns(job, library_model(job, adapter), batches, others)
        exact = [
            *map(loop_updates(job, library_model(job, adapter).double(), scored_loss), batches)
        ]
    by_name = dict(list(turns.groupby("contender", sort=False)))
    ours = by_name["memlab"]
    return pd.DataFrame(
        {
            "contender": name,
            "ms an update": 1000 * median(rows["seconds"][1:]),  # the first one warms up
            "times memlab's": median(rows["seconds"].to_numpy()[1:] / ours["seconds"][1:]),
            "largest gap in loss": abs(rows["loss"].to_numpy() - exact).max(),
        }
        for name, rows in by_name.items()
    ).set_index("contender")


if __name__ == "__main__":
    overrides = [word for word in sys.argv[1:] if word != "chat"]
    with tempfile.TemporaryDirectory() as folder:
        words = [*(chat_facts(folder) if "chat" in sys.argv else PHONE_BOOK.split()), *overrides]
        peaks = pd.Series(memory(words), name="peak MB")
        print(benchmark(words).join(peaks).to_string(float_format="{:.4g}".format, na_rep="-"))
