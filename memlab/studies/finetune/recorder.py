"""What a fine-tuning study measures while its trials train: recall, damage, and what was missed.

A fact is *recalled* if greedy decoding writes its answer, and then stops or starts a new word. A
published model seldom stops, so demanding that would hide what it knew.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from memlab.models.pretrained import PretrainedSpec
from memlab.models.pretrained.language_model import Text
from memlab.models.pretrained.rehearsal import mean_loss, perplexity_ratio
from memlab.models.pretrained.subjects import are_rewordings
from memlab.studies.finetune import FinetuneStudy
from memlab.studies.finetune.measures import DAMAGE, RELATED_DAMAGE, TAUGHT_ANSWERS, TEXT_DAMAGE
from memlab.tasks.randomness import fingerprints
from memlab.tasks.text import TextTask
from memlab.training.data import Slot
from memlab.training.evaluation import Point, StudyCallback, accuracies, exact_match, loss_point
from memlab.training.solo import SoloStack
from memlab.training.stack import Score, initial_model, model_logits

MOST_MISSED = 10  # of each split, for which the model's own answer is kept
EXTRA_TOKENS = 4  # that it may write beyond the length of the right answer


class FinetuneRecorder(StudyCallback):
    """Scores the facts, the validation examples and other text, from before the first update on."""

    scores_untrained = True
    keeps_examples = True
    stack: SoloStack

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        model, task, study = self.job.model, self.job.task, self.job.study
        assert isinstance(model, PretrainedSpec) and isinstance(task, TextTask)
        assert isinstance(study, FinetuneStudy)
        self.spec = model
        self.task = task
        self.study = study
        self.measures_bits = bool(self.job.protocol.budget(1))  # no training stores none
        self.latest: dict[str, Score] = {}  # the recall of the one trial in training, by split
        self.known_before: Any = None  # a flag for each validation example, once it is scored

    # At each evaluation

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        """Returns the facts, and any validation examples."""
        if self.held_out is None:
            return {"train": slot.tokens}
        return {"train": slot.tokens, "val": self.held_out}

    def measure(self, slot: Slot, scores: dict[str, Score]) -> Point:
        """Returns the loss, recall and damage. `exact` is recall that also demands the stop."""
        model = self.stack.model_of(slot)
        for split, tokens in self.examples(slot).items():
            self.latest[split] = self._recall(model, tokens, scores[split])
        if not slot.updates and "val" in scores:
            self.known_before = self.latest["val"].right.all(1)
        exact = exact_match(scores["train"].right)
        point = loss_point(scores["train"]) | accuracies(self.stack, slot, self.latest)
        point["exact"] = exact
        is_first_or_last = slot.updates in (0, slot.budget) or self.study.has_learned(exact)
        return point | self._costs(slot, model, is_first_or_last)

    def _costs(self, slot: Slot, model: Any, in_full: bool) -> Point:
        """Returns the damage on each kind of text. The slower measures are only taken `in_full`."""
        is_published = not slot.updates and self.spec.starts_as_published
        point: Point = {}
        for measure, kind in (DAMAGE, "general"), (RELATED_DAMAGE, "related"):
            point[measure] = 1.0 if is_published else self.stack.published_texts.damage(model, kind)
        if in_full and self.study.own_text:
            point[TEXT_DAMAGE] = 1.0 if is_published else self._text_damage(model)
        if in_full and (slot.budget or not is_published):
            verdicts = self.stack.published_texts.taught_answers(model)
            if verdicts:
                point[replace(TAUGHT_ANSWERS, examples=len(verdicts))] = float(np.mean(verdicts))
        return point

    def _text_damage(self, model: Any) -> float:
        """Returns the model's perplexity on the user's own text, over the published model's."""
        windows, published_loss = self._own_text
        return perplexity_ratio(mean_loss(model, windows), published_loss)

    @cached_property
    def _own_text(self) -> tuple[list[Text], float]:
        """The user's own text in pieces, and the published model's loss on them."""
        texts = self.stack.published_texts
        windows = texts.windows(self.study.own_text or "")
        return windows, mean_loss(texts.published, windows)

    def progress(self) -> tuple[float, str]:
        """Returns how many runs are done, and a note such as "update 40, 95% recalled"."""
        done, note = super().progress()
        recalls = [slot.curve["train"][-1] for slot in self.slots if slot.curve]
        return done, ", ".join([note, *(f"{recall:.0%} recalled" for recall in recalls)])

    def _recall(self, model: Any, tokens: Tensor, score: Score) -> Score:
        """Returns the score, with nothing wrong where a new word follows a right answer."""
        right = score.right.copy()
        end = score.scored.sum(1) - 1
        ran_on = np.flatnonzero(((~right).sum(1) == 1) & ~right[np.arange(len(end)), end])
        if not (len(ran_on) and self.job.shape.scores_end):
            return score
        rows = tokens[ran_on].cpu().numpy()
        accepted = [
            np.vstack([row, *self.task.other_answer_tokens.get(int(key), ())])
            for row, key in zip(rows, fingerprints(rows), strict=True)
        ]
        owners = np.repeat(ran_on, [len(answers) for answers in accepted])
        is_whole = list(self._ends_a_word(model, tokens.new_tensor(np.vstack(accepted))))
        right[owners[is_whole]] = True
        return replace(score, right=right)

    @torch.no_grad()
    def _ends_a_word(self, model: Any, tokens: Tensor) -> Iterator[bool]:
        """Yields, for each example, whether the model writes its answer and no more of a word."""
        shape = self.task.answer_shape
        decode = self.task.encoder.decode
        parts = model_logits(self.job, model, tokens)
        chosen = torch.cat([logits.argmax(1) for logits, _ in parts])
        if shape.answer_tokens:
            chosen = chosen.new_tensor(shape.answer_tokens)[chosen]
        targets = tokens[:, shape.input_length :]
        lengths = shape.scored(targets).sum(1).tolist()
        for target, written in zip(targets.tolist(), chosen.split(lengths), strict=True):
            answer = target[: len(written) - 1]
            seam = decode(written.tolist())[len(decode(answer)) - 1 :][:2]
            yield written[:-1].tolist() == answer and sum(map(_is_of_a_word, seam)) < 2

    # When a trial ends

    def final_score(self, slot: Slot, tokens: Tensor) -> Score:
        """Returns the recall of some examples. That of all the facts was measured just now."""
        if len(tokens) == len(slot.tokens):
            return self.latest["train"]
        return self._recall(self.stack.model_of(slot), tokens, self.stack.score(slot, tokens))

    def final_results(self, slot: Slot) -> dict[str, Any]:
        """Returns `Trial.final`, with what was missed and what became of the validation set."""
        facts = self.task.training_texts(slot.spec.seed, slot.spec.size)
        final = super().final_results(slot)
        final["missed"] = self._missed(slot, "train", facts)
        if self.spec.cannot_learn_to_stop():
            final["cannot_stop"] = True
        if self.held_out is not None:
            validation = self.task.validation_texts()
            ((commonest, _),) = Counter(sorted(answer for _, answer in facts)).most_common(1)
            lost = self._known_before(slot, self.held_out) & ~self.latest["val"].right.all(1)
            final["missed"] += self._missed(slot, "val", validation)
            final["guessed"] = sum(answer == commonest for _, answer in validation)
            final["lost"] = int(lost.sum())
            final["reworded"] = are_rewordings(validation, facts)
        return final

    def _known_before(self, slot: Slot, validation: Tensor) -> NDArray[np.bool_]:
        """Returns which validation examples were recalled before training, whatever the seed."""
        if self.known_before is None:  # the trial was resumed from a checkpoint
            untrained = initial_model(self.job, slot.spec.seed).to(self.stack.data.device)
            score = self.stack.score_copy(slot, untrained, validation)
            self.known_before = self._recall(untrained, validation, score).right.all(1)
        return self.known_before

    def _missed(self, slot: Slot, split: str, texts: list[tuple[str, str]]) -> list[dict[str, str]]:
        """Returns the first examples of a split that the model gets wrong, with what it writes."""
        shape = self.task.answer_shape
        score = self.latest[split]
        rows = np.flatnonzero(~score.right.all(1))[:MOST_MISSED]
        padded = self.examples(slot)[split][rows, : shape.input_length].tolist()
        prompts = [[token for token in row if token != shape.padding] for row in padded]
        lengths = (score.scored[rows].sum(1) + EXTRA_TOKENS).tolist()
        written = self.spec.continuations(self.stack.model_of(slot), prompts, lengths)
        return [
            {"split": split, "input": texts[row][0], "target": texts[row][1], "wrote": wrote}
            for row, wrote in zip(rows, written, strict=True)
        ]


def _is_of_a_word(character: str) -> bool:
    """Returns True for digits and for letters that have a case; other scripts mark no words."""
    return character.isdigit() or character.lower() != character.upper()
