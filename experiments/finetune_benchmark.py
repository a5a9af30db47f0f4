"""Times a whole fine-tune, from the start of Python to the answer, in memlab and in peft loops.

    python -m experiments.finetune_benchmark [SOURCE]

Each contender is a process of its own, on one thread, and is charged its processor time and its
peak memory. All teach the same 20 facts as plain text, in the same number of updates.

- `memlab` is the default command, with its tables, figures and page.
- `same work` is a plain loop that also writes texts, rehearses them and measures what memlab does.
- `facts only` is the loop that most people would write, which keeps nothing that the model knew.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPENING, ENDING = "The chemical symbol for", " is"
UPDATES, EVAL_EVERY, BATCH = 40, 20, 16
IGNORED = -100  # the label of a token that is not scored


def plain_loop(source: str, path: str, same_work: bool) -> None:
    """Trains and saves a LoRA adapter with peft and transformers alone."""
    import torch
    from peft import LoraConfig, get_peft_model
    from torch.nn import functional as F
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(source)
    end = tokenizer.eos_token_id
    tokenizer.pad_token_id = end
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=8, target_modules="all-linear"))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-3, (0.9, 0.99), weight_decay=0, fused=True)
    warmup = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda update: min(1, (update + 1) / 10))

    def batch(pairs):
        """Pads pairs of a prompt's and an answer's tokens, and labels the answers."""
        width = max(len(prompt + answer) for prompt, answer in pairs)
        tokens = [(p + a + [end] * width)[:width] for p, a in pairs]
        labels = [([IGNORED] * len(p) + a + [IGNORED] * width)[:width] for p, a in pairs]
        return {"input_ids": torch.tensor(tokens), "labels": torch.tensor(labels)}

    def continued(prompts, length, sample=True):
        """Returns each prompt's tokens, with those that the model writes after it."""
        given = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
        options = {"do_sample": True, "top_k": 0} if sample else {"do_sample": False}
        written = model.generate(**given, max_new_tokens=length, pad_token_id=end, **options)
        answers = written[:, given.input_ids.shape[1] :].tolist()
        return list(zip(tokenizer(prompts).input_ids, answers, strict=True))

    def divergence(pairs):
        """Returns the mean KL divergence from the published model, on the answers' tokens."""
        texts = batch(pairs)
        scored = texts["labels"][:, 1:] != IGNORED
        with torch.no_grad(), model.disable_adapter():
            wanted = model(texts["input_ids"][:, :-1]).logits[scored].log_softmax(1)
        actual = model(texts["input_ids"][:, :-1]).logits[scored].log_softmax(1)
        return F.kl_div(actual, wanted, reduction="batchmean", log_target=True)

    @torch.no_grad()
    def mean_loss(pairs):
        parts = [pairs[first : first + 8] for first in range(0, len(pairs), 8)]
        return sum(model(**batch(part)).loss for part in parts) / len(parts)

    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    prompts = [row["prompt"] for row in rows]
    facts = [
        (tokenizer.encode(row["prompt"]), [*tokenizer.encode(f" {row['completion']}"), end])
        for row in rows
    ]
    if same_work:
        untaught = [f"{prompts[n % 20][:-6]}{n}ium{ENDING}" for n in range(32)]
        continued(untaught, 8, sample=False)
        general = continued(["\n"] * 32, 16)
        subjects = [pair for _ in range(4) for pair in continued([OPENING] * 64, 5)]
        questions = [OPENING + tokenizer.decode(written[:2]) + ENDING for _, written in subjects]
        related = continued(questions[:64], 4) + continued(questions[64:128], 4)
        measured = [continued(["\n"] * 32, 32), related[96:]]
        before = [mean_loss(texts) for texts in measured]
        print("loss", mean_loss(facts))
    for update in range(UPDATES):
        optimizer.zero_grad()
        model(**batch([facts[n] for n in torch.randperm(len(facts))[:BATCH]])).loss.backward()
        if same_work:
            divergence([general[(3 * update + n) % 32] for n in range(3)]).backward()
            (3 * divergence([related[(9 * update + n) % 96] for n in range(9)])).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        warmup.step()
        if same_work and (update + 1) % EVAL_EVERY == 0:
            rises = [mean_loss(texts) - loss for texts, loss in zip(measured, before, strict=True)]
            print("loss", mean_loss(facts), "damage", torch.stack(rises).exp())
    if same_work:
        continued(untaught, 8, sample=False)
    print([tokenizer.decode(answer) for _, answer in continued(prompts, 4, sample=False)])
    model.save_pretrained(Path(path).with_suffix(f".{same_work}"))


def benchmark(source: str) -> None:
    """Runs the three contenders side by side, so that a busy machine slows all alike."""
    from experiments.related_knowledge import write_facts

    with tempfile.TemporaryDirectory() as folder:
        path = write_facts(Path(folder), "symbols", "plain")
        settings = (
            f"model=pretrained model.source={source} model.chat=false task=file task.path={path} "
            f"protocol.max_epochs=null protocol.max_updates={UPDATES} study.stop_at=null "
            f"protocol.final_lr_ratio=1 workers=1 logger=none out={folder}/out"
        )
        loop = "from experiments.finetune_benchmark import plain_loop; plain_loop"
        commands = {
            "memlab": ["-m", "memlab", *settings.split()],
            "same work": ["-c", f"{loop}({source!r}, {str(path)!r}, True)"],
            "facts only": ["-c", f"{loop}({source!r}, {str(path)!r}, False)"],
        }
        environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        processes = {
            name: subprocess.Popen([sys.executable, *words], env=environment)
            for name, words in commands.items()
        }
        rows = []
        for name, process in processes.items():
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            unit = 1 if sys.platform == "darwin" else 1024
            seconds, gigabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9
            outcome = " (failed)" if process.returncode else ""
            rows.append(f"{name}: {seconds:.0f} s, {gigabytes:.2f} GB{outcome}")
    print("\n".join(rows))


if __name__ == "__main__":
    benchmark(*sys.argv[1:] or [SOURCE])
