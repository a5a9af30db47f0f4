"""What a fine-tuning study measures while its trials train: recall, damage, and what was missed.

A fact is *recalled* if greedy decoding writes its answer, and then stops or starts a new word. A
published model seldom stops, so demanding that would hide what it knew.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from memlab.measure import Measure
from memlab.models.pretrained import PretrainedSpec
from memlab.models.pretrained.ordinary_text import Texts
from memlab.studies.finetune import FinetuneStudy
from memlab.tasks.randomness import fingerprints
from memlab.tasks.text import TextTask
from memlab.training.data import Slot
from memlab.training.evaluation import Point, StudyCallback, accuracies, exact_match, loss_point
from memlab.training.solo import SoloStack
from memlab.training.stack import Score, model_logits

DAMAGE = Measure("damage", "ratio", "lower")
TEXT_DAMAGE = Measure("text_damage", "ratio", "lower", "damage on your text")
MOST_MISSED = 10  # of each split, for which the model's own answer is kept
EXTRA_TOKENS = 4  # that it may write beyond the length of the right answer


class FinetuneRecorder(StudyCallback):
    """Scores the facts, their other wordings and ordinary text, from before the first update on."""

    scores_untrained = keeps_examples = True
    stack: SoloStack

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        model, task, study = self.job.model, self.job.task, self.job.study
        assert isinstance(model, PretrainedSpec) and isinstance(task, TextTask)
        assert isinstance(study, FinetuneStudy)
        self.spec, self.task, self.study = model, task, study
        self.latest: dict[str, Score] = {}  # the scores of the one trial in training

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        return {"train": slot.tokens} | ({} if self.held_out is None else {"val": self.held_out})

    def measure(self, slot: Slot, scores: dict[str, Score]) -> Point:
        sets, exact = self.examples(slot), exact_match(scores["train"].right)
        self.latest = {split: self._recall(slot, sets[split], s) for split, s in scores.items()}
        text, model = self.stack.ordinary_text, self.stack.model_of(slot).model
        point = loss_point(scores["train"]) | accuracies(self.stack, slot, self.latest)
        point |= {"exact": exact, DAMAGE: text.damage(model)}
        # The user's text may be long, so it is read only at the start and the end.
        if self._own_text and (slot.updates in (0, slot.budget) or self.study.has_learned(exact)):
            point[TEXT_DAMAGE] = text.damage(model, *self._own_text)
        return point

    def progress(self) -> tuple[float, str]:
        done, note = super().progress()
        recalls = [slot.curve["train"][-1] for slot in self.slots if slot.curve]
        return done, ", ".join([note, *(f"{recall:.0%} recalled" for recall in recalls)])

    @cached_property
    def _own_text(self) -> list[Texts]:
        return self.stack.ordinary_text.windows(self.study.own_text or "")

    def _recall(self, slot: Slot, tokens: Tensor, score: Score) -> Score:
        """The score, with nothing wrong where the model follows an answer with a new word."""
        right, end = score.right.copy(), score.scored.sum(1) - 1
        ran_on = np.flatnonzero(((~right).sum(1) == 1) & ~right[np.arange(len(end)), end])
        if not (len(ran_on) and self.job.shape.scores_end):
            return score
        rows, others = tokens[ran_on].cpu().numpy(), self.task.other_answer_tokens
        accepted = [
            np.vstack([row, *others.get(int(key), ())])
            for row, key in zip(rows, fingerprints(rows), strict=True)
        ]
        whole = self._ends_a_word(slot, tokens.new_tensor(np.vstack(accepted)))
        right[np.repeat(ran_on, [*map(len, accepted)])[[*whole]]] = True
        return replace(score, right=right)

    @torch.no_grad()
    def _ends_a_word(self, slot: Slot, tokens: Tensor) -> Iterator[bool]:
        """For each example, whether the model writes its answer, and then no more of a word."""
        shape = self.task.answer_shape
        decode = partial(self.task.encoder.tokenizer.decode, clean_up_tokenization_spaces=False)
        parts = model_logits(self.job, self.stack.model_of(slot), tokens)
        chosen = torch.cat([logits.argmax(1) for logits, _ in parts])
        if shape.answer_tokens:
            chosen = chosen.new_tensor(shape.answer_tokens)[chosen]
        targets = tokens[:, shape.input_length :]
        lengths = shape.scored(targets).sum(1).tolist()
        for target, written in zip(targets.tolist(), chosen.split(lengths), strict=True):
            answer = target[: len(written) - 1]
            seam = decode(written)[len(decode(answer)) - 1 :][:2]
            yield written[:-1].tolist() == answer and sum(map(_is_of_a_word, seam)) < 2

    def final_score(self, slot: Slot, tokens: Tensor) -> Score:
        if len(tokens) == len(slot.tokens):
            return self.latest["train"]
        return self._recall(slot, tokens, self.stack.score(slot, tokens))

    def _score_finally(self, slot: Slot) -> dict[str, Any]:
        sets, start = self.examples(slot), self.job.shape.input_length
        answers = {split: [*map(tuple, own[:, start:].tolist())] for split, own in sets.items()}
        ((commonest, _),) = Counter(sorted(answers["train"])).most_common(1)
        held_out = self.stack.data.held_out
        subsets = {"train": slot.subsets, "val": held_out.subsets if held_out else {}}
        counts = {split: len(own) for split, own in sets.items()}
        counts |= {f"{s}_{name}": int(own.sum()) for s in sets for name, own in subsets[s].items()}
        return super()._score_finally(slot) | {
            "counts": counts,
            "guessed": answers.get("val", []).count(commonest),
            "missed": [row for split in sets for row in self._missed(slot, split, sets[split])],
        }

    def _missed(self, slot: Slot, split: str, tokens: Tensor) -> list[dict[str, str]]:
        """The first examples that the model gets wrong, each with what it writes."""
        shape, score, found = self.task.answer_shape, self.latest[split], []
        examples = self.task.task.validation_set() if split == "val" else None
        examples = examples or self.task.task.training_set(slot.spec.seed, slot.spec.size)
        rows = np.flatnonzero(~score.right.all(1))[:MOST_MISSED]
        texts = self.task.task.as_text(examples.select(rows))
        for row, (question, answer) in zip(rows, texts, strict=True):
            prompt = [t for t in tokens[row, : shape.input_length].tolist() if t != shape.padding]
            most = int(score.scored[row].sum()) + EXTRA_TOKENS
            wrote = self.spec.continuation(self.stack.model_of(slot), prompt, most)
            found.append({"split": split, "input": question, "target": answer, "wrote": wrote})
        return found


def _is_of_a_word(character: str) -> bool:
    """True of digits, and of letters that have a case: most other scripts do not mark words."""
    return character.isdigit() or character.lower() != character.upper()
