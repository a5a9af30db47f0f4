"""What training costs a pretrained model on other text, and the rehearsal that limits that cost.

The text is written by the published model itself, from fixed seeds, so it needs no dataset.

- *General* text is about anything. For a chat model it is a reply to a turn that it made up.
- *Related* text answers a prompt like the user's: one of their templates, around a subject that
  the model chose. Nothing but the training prompts goes into it.

Each kind is written in blocks. The first block measures *damage*: the trained model's perplexity
over the published model's. *Rehearsal* trains on the later blocks, with the published model's
probabilities as the targets. Rehearsing one kind protects that kind only, so it takes both.
"""

import itertools
import math
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from memlab.models.pretrained.base import Base
from memlab.models.pretrained.language_model import LanguageModel, Text
from memlab.models.pretrained.products import speed_up
from memlab.models.pretrained.subjects import (
    Split,
    TaughtSubjects,
    last_turn,
    split_prompts,
    untaught_prompts,
    with_subject_replaced,
    words_of,
)
from memlab.models.pretrained.writing import Draft, write
from memlab.store.trial import digest
from memlab.tasks.encoder import MARK, Conversation, Encoder
from memlab.tasks.randomness import stream

BLOCK = 32  # texts that are written together
GENERAL_EVERY = 4  # one rehearsed text in so many is general, and the others are related
GENERAL_BLOCKS = 16  # that are rehearsed; after these, rehearsal starts again from the first
PASSES = 4  # over a block of general text, before the next one is written
RELATED_BLOCKS = 3  # that are rehearsed in turn
RELATED_WEIGHT = 3  # of its loss, beside the facts' and the general text's 1
MEASURED_LENGTH = 32  # tokens that the model writes of a general text in the first block
REHEARSED_LENGTH = 16  # and in the later blocks
ANSWER_LENGTH = 4  # the same after a related prompt
REPLY_LENGTH = 12  # and in a chat, where a reply often repeats the question first
CANDIDATES = 2  # subjects that are drawn for each one that is kept
SUBJECT_LENGTH = 5, 16  # the limits on the tokens that are drawn for a subject
FIT_STEP = 0.25  # nats; subjects that fit their ending about this alike count as equal
SHORT_OPENING = 2  # words
EXAMPLE_LINES = 4  # of the user's prompts, which show the model what kind of subject is meant
LONGEST_EXAMPLE = 160  # characters
TURN_LENGTH = 8  # tokens of a user's turn that the model makes up
QUESTION_WORDS = ("What", "Who", "What", "Where", "How", "Which", "When", "Why")
WINDOW = 128  # tokens of a user's own text that are read at a time
TOKENS_AT_ONCE = 512  # in measuring
LARGEST_EXPONENT = 700  # that math.exp takes


class Written(NamedTuple):
    """A text that the published model wrote, and the state from which it drew each token."""

    text: Text
    states: Tensor  # [token of the continuation, feature], on the CPU


# The blocks of each kind that a model has written so far, and a key of all that they depend on.
# They are kept for the process's next trials.
_SHELVES: WeakKeyDictionary[Base, dict[str, tuple[str, dict[int, list[Written]]]]]
_SHELVES = WeakKeyDictionary()


class PublishedTexts:
    """A published model and the texts that it writes, against which one trial's model is held."""

    def __init__(
        self, base: Base, encoder: Encoder, model: LanguageModel, taught: Sequence[tuple[str, str]]
    ) -> None:
        """Sets up the published model. Texts are written only when they are first needed.

        Args:
            base: The model as it was published.
            encoder: How prompts are put to it.
            model: The trial's model. Its frozen weights are shared, so a GPU holds them once.
            taught: The inputs and targets that the trial trains on.
        """
        self.encoder = encoder
        self.taught = taught
        self._shelves = _SHELVES.setdefault(base, {})
        self.published = LanguageModel(base.copy(frozen=True), model.shape, base)
        frozen = {
            name.removeprefix("base_model.model.").replace(".base_layer", ""): weight
            for name, weight in model.model.named_parameters()
            if not weight.requires_grad
        }
        for name, weight in self.published.model.named_parameters():
            weight.data = frozen.get(name, weight).data
        self.device = model.model.device
        speed_up(self.published.to(self.device))

    # Rehearsal

    def rehearsed(self, update: int, count: int) -> dict[str, list[Written]]:
        """Returns the `count` texts that an update rehearses, by their kind.

        Texts are numbered from the start of training, and every `GENERAL_EVERY`th is general. A
        text's `place` counts those of its own kind, which go through their blocks in order.
        """
        chosen: dict[str, list[Written]] = {}
        for number in range(update * count, (update + 1) * count):
            rounds, turn = divmod(number, GENERAL_EVERY)
            if turn == 0:
                kind, place = "general", rounds
                block = self.block(kind, 1 + place // (BLOCK * PASSES) % GENERAL_BLOCKS)
            else:
                kind, place = "related", number - rounds - 1
                block = self.block(kind, 1 + place // BLOCK % RELATED_BLOCKS)
            if block:
                chosen.setdefault(kind, []).append(block[place % BLOCK % len(block)])
        return chosen

    def rehearsal_loss(self, model: LanguageModel, kind: str, texts: Sequence[Written]) -> Tensor:
        """Returns the KL divergence from the published model on some rehearsed texts of one kind.

        It is a mean over their tokens. The first tokens of a related text count most, since that is
        where a taught answer would take the place of its own.
        """
        places = torch.cat([torch.arange(len(written.states)) for written in texts])
        if kind == "related":
            weights = 1 / (1 + places)
            weights = RELATED_WEIGHT * weights / weights.sum()
        else:
            weights = torch.full((len(places),), 1 / len(places))
        with torch.no_grad():
            states = torch.cat([written.states for written in texts]).to(self.device)
            wanted = self.published.logits(states).float().log_softmax(1)
        logits = model.logits(model.states([written.text for written in texts])).float()
        divergence = F.kl_div(logits.log_softmax(1), wanted, reduction="none", log_target=True)
        return (divergence.sum(1) * weights.to(self.device)).sum()

    # Measuring

    @torch.no_grad()
    def damage(self, model: LanguageModel, kind: str) -> float | None:
        """Returns a model's perplexity over the published one's, on texts that are not rehearsed.

        1 means no change, and more is worse. It is None if no text of this kind could be written.
        """
        if not (block := self.block(kind, 0)):
            return None
        texts = [written.text for written in block]
        states = torch.cat([written.states for written in block]).to(self.device)
        before = -self.published.predict(states, _continuations(texts, self.device))[0].mean()
        return perplexity_ratio(mean_loss(model, texts), float(before))

    def windows(self, text: str) -> list[Text]:
        """Cuts a user's text into pieces that are each read from their start."""
        tokens = self.encoder.plain_tokens(text)
        start = self.encoder.start_tokens
        length = min(WINDOW, self.encoder.context or WINDOW) - len(start)
        rows = [start + tokens[first : first + length] for first in range(0, len(tokens), length)]
        return [Text(row[:1], row[1:]) for row in rows if len(row) > 1]

    def taught_answers(self, model: LanguageModel) -> list[bool]:
        """Asks about subjects that were never taught; says for each if it got a taught answer.

        The list is empty if the prompts have no template to put such a subject in.
        """
        if self.encoder.passages or not (untaught := untaught_prompts(self._splits, BLOCK)):
            return []
        subject_of = {split.prompt: split.subject.strip() for split in self._splits}
        # An answer that repeats its subject is the same answer with any other.
        forms = {answer.strip() for _, answer in self.taught}
        for text, answer in self.taught:
            if subject := subject_of.get(last_turn(text).rstrip()):
                forms.add(with_subject_replaced(answer.strip(), subject, "\0"))
        longest = max(len(self.encoder.plain_tokens(form)) for form in forms)
        length = min(longest + SUBJECT_LENGTH[0], MEASURED_LENGTH)
        drafts = [self._draft(self._prompt_tokens(split.prompt), length) for split in untaught]
        write(model, drafts, self.encoder.end_tokens, model.allowed)
        verdicts = []
        for split, draft in zip(untaught, drafts, strict=True):
            said = words_of(self.encoder.decode_answer(draft.written))
            answers = (words_of(form.replace("\0", split.subject.strip())) for form in forms)
            was_cut = len(draft.written) == MEASURED_LENGTH
            verdicts.append(any(_begins_with(said, answer, was_cut) for answer in answers))
        return verdicts

    # Writing

    def block(self, kind: str, number: int) -> list[Written]:
        """Returns up to `BLOCK` texts of a kind, `general` or `related`. No seed affects them."""
        key = self._keys[kind]
        if self._shelves.get(kind, ("",))[0] != key:
            self._shelves[kind] = key, {}
        blocks = self._shelves[kind][1]
        if number not in blocks:
            drafts = self._general(number) if kind == "general" else self._related(number)
            write(self.published, drafts, self.encoder.end_tokens if self.encoder.chat else ())
            blocks[number] = [Written(d.text, torch.stack(d.states)) for d in drafts if d.written]
        return blocks[number]

    @cached_property
    def _keys(self) -> dict[str, str]:
        """For each kind of text, a hash of all that it depends on besides the model."""
        encoder = self.encoder
        form = [encoder.prompt_tokens([MARK]), sorted(encoder.end_tokens), str(self.device)]
        return {"general": digest(form), "related": digest([form, self._splits, self._system_turn])}

    def _general(self, number: int) -> list[Draft]:
        """Returns the prompts of a block of general text, ready to be continued."""
        noises = [stream(number, "general text", row) for row in range(BLOCK)]
        # Without a token of its own to start from, a text starts where another one ended.
        start = self.encoder.start_tokens or [self.encoder.end_token]
        if self.encoder.chat:
            prompts = self.encoder.prompt_tokens(list(self._made_up_turns(number)))
        elif self.encoder.start_tokens:
            prompts = [start] * BLOCK
        else:
            # The first word is drawn after an end token, which is then dropped. No prompt starts
            # with one, so an adapter could learn to spare only the texts that do.
            firsts = [Draft(start, 1, noise) for noise in noises]
            write(self.published, firsts)
            prompts = [draft.written for draft in firsts]
        length = REHEARSED_LENGTH if number else MEASURED_LENGTH
        return [
            self._draft(prompt, length, noise)
            for prompt, noise in zip(prompts, noises, strict=True)
        ]

    def _made_up_turns(self, number: int) -> Iterator[str]:
        """Yields a block of user's turns that the model writes. Every other one is a question.

        A model seldom writes a short question unasked, and those are what an adapter that has
        learned facts answers with one of them.
        """
        opening = self.encoder.prompt(MARK).rpartition(MARK)[0]
        words = itertools.cycle(QUESTION_WORDS)
        firsts = ["" if row % 2 else next(words) for row in range(BLOCK)]
        drafts = [
            self._draft(
                self.encoder.plain_tokens(opening + first) or [self.encoder.end_token],
                TURN_LENGTH - 2 if first else TURN_LENGTH,
                stream(number, "user's turn", row),
            )
            for row, first in enumerate(firsts)
        ]
        write(self.published, drafts, choices=self._ordinary_tokens)
        for first, draft in zip(firsts, drafts, strict=True):
            rest = self.encoder.decode_after(draft.prompt, draft.written)
            yield f"{first}{rest.partition('?')[0]}?" if first else rest

    def _related(self, number: int) -> list[Draft]:
        """Returns the prompts of a block of related text, ready to be answered.

        They are dealt out to the blocks in turn, so that those which are measured are like those
        which are rehearsed, and none is both. Answers are sampled, but a chat's rehearsed reply is
        the greedy one: it comes to its fact only after some words, by when a sample has strayed.
        """
        length = REPLY_LENGTH if self.encoder.chat else ANSWER_LENGTH
        is_greedy = self.encoder.chat and number > 0
        drafts = []
        for question in self._related_questions[number :: 1 + RELATED_BLOCKS][:BLOCK]:
            noise = None if is_greedy else stream(zlib.crc32(question.encode()), "related text")
            drafts.append(self._draft(self._prompt_tokens(question), length, noise))
        return drafts

    @cached_property
    def _related_questions(self) -> list[str]:
        """Some of the user's templates, each around a subject that the model chose.

        The model continues an opening, and its subject is cut where the template's ending is
        likeliest to come next. The likeliest prompts come first. None names a taught subject,
        since rehearsing that would undo what is taught.
        """
        if not self._splits:
            return []
        wanted = CANDIDATES * BLOCK * (1 + RELATED_BLOCKS)
        picks = stream(0, "related prompts").integers(len(self._splits), size=wanted)
        templates = [self._splits[pick] for pick in picks]
        drafts = self._continued_openings(templates)
        taught = TaughtSubjects(self._splits)
        candidates, states, ending_tokens = [], [], []
        for template, draft in zip(templates, drafts, strict=True):
            ending_token = self.encoder.first_token(template.ending or "\n")
            for length in range(1, len(draft.written)):
                if draft.written[length - 1] == ending_token:
                    break
                subject = self.encoder.decode_after(draft.prompt, draft.written[:length])
                if taught.could_be_another(subject):
                    candidates.append((draft, template._replace(subject=subject).prompt))
                    states.append(draft.states[length])
                    ending_tokens.append(ending_token)
        if not candidates:
            return []
        with torch.no_grad():
            endings = torch.tensor(ending_tokens, device=self.device)
            fits, _ = self.published.predict(torch.stack(states).to(self.device), endings)
        # Fits are compared coarsely, so that rounding does not change their order.
        order = (fits / FIT_STEP).round().argsort(descending=True, stable=True)
        best_of_each: dict[Draft, str] = {}
        for place in order.tolist():
            draft, question = candidates[place]
            best_of_each.setdefault(draft, question)
        return list(dict.fromkeys(best_of_each.values()))

    def _continued_openings(self, templates: list[Split]) -> list[Draft]:
        """Lets the model write on from each template's opening, for about a subject's length.

        An opening alone, such as "The capital of", brings up the subjects that the model knows
        best. But "In which city is the" leads to no landmark. So every other opening follows some
        of the user's prompts, if the context has room for them, and a short one always does.
        """
        encoder = self.encoder
        lines = [split.prompt for split in templates if len(split.prompt) <= LONGEST_EXAMPLE]
        examples = "".join(f"{line}\n" for line in list(dict.fromkeys(lines))[:EXAMPLE_LINES])
        drafts = []
        for row, split in enumerate(templates):
            usual = len(encoder.plain_tokens(split.subject)) + 1
            length = min(max(usual, SUBJECT_LENGTH[0]), SUBJECT_LENGTH[1])
            prompt = encoder.start_tokens + encoder.plain_tokens(split.opening)
            if row % 2 or len(words_of(split.opening)) <= SHORT_OPENING:
                longer = encoder.start_tokens + encoder.plain_tokens(examples + split.opening)
                if encoder.room_after(longer, length) == length:
                    prompt = longer
            noise = stream(0, "subject", row)
            drafts.append(self._draft(prompt or [encoder.end_token], length, noise))
        write(self.published, drafts, choices=self._ordinary_tokens)
        return drafts

    @cached_property
    def _splits(self) -> list[Split]:
        """The taught prompts, each as a template and a subject. Of a chat, only the last turn."""
        return split_prompts(last_turn(text) for text, _ in self.taught)

    @cached_property
    def _system_turn(self) -> tuple[str, str] | None:
        """The system turn that most of the taught prompts have, if there is one."""
        firsts = Counter(t.turns[0] for t, _ in self.taught if isinstance(t, Conversation))
        for (role, content), count in firsts.items():
            if role == "system" and 2 * count > len(self.taught):
                return role, content
        return None

    @cached_property
    def _ordinary_tokens(self) -> Tensor:
        """The tokens that stand for text, and so may be written inside a prompt."""
        return torch.tensor(self.encoder.ordinary_tokens(), device=self.device)

    def _prompt_tokens(self, question: str) -> list[int]:
        """Returns the tokens of a question, put to the model as the taught ones are."""
        if self._system_turn:
            question = Conversation.of([self._system_turn, ("user", question)])
        return self.encoder.prompt_tokens([question])[0]

    def _draft(self, prompt: list[int], length: int, noise: Generator | None = None) -> Draft:
        """Returns a draft that writes up to `length` tokens, as far as the context has room."""
        return Draft(prompt, self.encoder.room_after(prompt, length), noise)


@torch.no_grad()
def mean_loss(model: LanguageModel, texts: Sequence[Text]) -> float:
    """Returns a model's cross-entropy on the texts' continuations, in nats for each token."""
    at_once = max(1, TOKENS_AT_ONCE // max(len(text.continuation) for text in texts))
    losses = []
    for first in range(0, len(texts), at_once):
        part = texts[first : first + at_once]
        losses.append(
            -model.predict(model.states(part), _continuations(part, model.model.device))[0]
        )
    return float(torch.cat(losses).mean())


def perplexity_ratio(loss: float, published_loss: float) -> float:
    """Returns the ratio of two perplexities, from their cross-entropies in nats."""
    return math.exp(min(loss - published_loss, LARGEST_EXPONENT))


def _continuations(texts: Sequence[Text], device: torch.device) -> Tensor:
    """Returns the tokens of all the texts' continuations, in one row."""
    return torch.tensor([token for text in texts for token in text.continuation], device=device)


def _begins_with(said: tuple[str, ...], answer: tuple[str, ...], was_cut: bool) -> bool:
    """Returns whether some words begin with an answer's; or, if cut short, agree so far."""
    if was_cut and len(answer) >= len(said) > 1:
        return said[:-1] == answer[: len(said) - 1]
    return bool(answer) and said[: len(answer)] == answer
