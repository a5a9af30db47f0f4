"""Examples in a model's own tokens, and the phone book."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from memlab.cli import main
from memlab.errors import SettingError
from memlab.tasks.encoder import Encoder
from memlab.tasks.randomness import fingerprints
from tests.pretrained import tiny
from tests.support import job_for

PLAIN, WRAPPED = tiny.tokenizer(), tiny.tokenizer(wrapped=True)
TEXT = st.lists(st.sampled_from([*tiny.WORDS.split(), "é", "  ", "\n", "ital"]), min_size=1).map(
    " ".join
)


def encoder(tokenizer, chat=False):
    return Encoder(
        tokenizer, len(tokenizer), None, chat, only_answer_tokens=False, stop_tokens=(2,)
    )


@settings(max_examples=40)
@given(TEXT.filter(str.strip), TEXT.filter(str.strip))
def test_a_prompt_and_its_answer_have_the_tokens_of_the_whole_text(prompt, answer):
    prompt, answer = prompt.strip(), answer.strip()
    for tokenizer, ending in (PLAIN, [0]), (WRAPPED, []):
        ((read, written),) = encoder(tokenizer).encode([(prompt, answer)])
        assert read + written == tokenizer.encode(f"{prompt} {answer}") + ending
        assert tokenizer.decode(written) == f" {answer}{tiny.END}"


def test_a_space_after_the_prompt_goes_with_the_answer():
    one, other = encoder(PLAIN).encode([("It is ", "Paris"), ("It is", "Paris")])
    assert one == other and len(one[1]) == 2


def test_a_chat_has_the_templates_tokens_and_ends_with_the_turn():
    tokenizer = tiny.tokenizer(wrapped=True)
    tokenizer.chat_template = tiny.CHAT
    ((read, written),) = encoder(tokenizer, chat=True).encode([("Capital?", "Paris")])
    turns = [{"role": "user", "content": "Capital?"}, {"role": "assistant", "content": "Paris"}]
    assert read + written == tokenizer.apply_chat_template(turns)["input_ids"][:-1]
    assert tokenizer.decode(written) == f"Paris{tiny.TURN_END}"


def test_examples_shows_the_tokens_and_keeps_a_files_spacing(source, facts, capsys):
    assert main(f"examples model=pretrained model.source={source} {facts}".split()) == 0
    shown = capsys.readouterr().out
    assert "│ capital│ of│ France│ is, Paris│<end>\n" in shown
    assert " Rome, on the  Tiber<end>" in shown.replace("│", "")


@pytest.mark.slow
def test_a_file_may_have_more_words_than_memlabs_own_tokens_allow(source, tmp_path):
    (path := tmp_path / "many.tsv").write_text(
        "".join(f"{' '.join(f'w{n}x{k}' for k in range(100))}\t{n}\n" for n in range(301))
    )
    with pytest.raises(SettingError, match="more than 30,000"):
        job_for(f"task=file task.path={path}")
    roomy = tiny.save_model(tmp_path / "model", max_position_embeddings=1024)
    job = tiny.job(roomy, f"task=file task.path={path}")
    assert job.task.total() == 301


@pytest.mark.parametrize("task", ["addition task.digits=2", "needleman_wunsch task.length=2"])
@pytest.mark.slow
def test_a_built_in_task_is_its_own_text(source, task):
    words = f"task={task} task.held_out=9"
    plain, text = job_for(words), tiny.job(source, words)
    expected = plain.task.as_text(plain.task.training_set(3, 20))
    shown = text.task.as_text(text.task.training_set(3, 20))
    assert [(a.replace("│", ""), b.replace("│", "")) for a, b in shown] == [
        (a, f" {b}{tiny.END}") for a, b in expected
    ]
    assert text.task.validation_size == plain.task.validation_size


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([("a " * 80, "b")], "'a a a .* has 1.. tokens, and the model's context holds 64$"),
        ([("a", "b<end>c")], "has the model's end token inside its target"),
        ([("a", "b"), ("a ", "c")], "reads the inputs 'a ?' and 'a ?' alike"),
    ],
)
def test_an_example_that_the_model_cannot_learn_is_refused(source, tmp_path, lines, message):
    path = tmp_path / "bad.jsonl"
    path.write_text("\n".join(f'{{"input": "{a}", "target": "{b}"}}' for a, b in lines))
    with pytest.raises(SettingError, match=message):
        tiny.job(source, f"task=file task.path={path}")


def test_tokens_that_differ_only_beyond_16_bits_are_told_apart():
    assert len(set(fingerprints(np.array([[5], [5 + 2**16]], np.int32)))) == 2


def test_a_phone_book_has_distinct_names_and_the_entropy_that_it_states():
    task = job_for("task=phone_book task.syllables=2 task.digits=2").task
    book = task.as_text(task.training_set(0, 6400))
    assert len(dict(book)) == task.total() == 6400
    assert task.as_text(task.training_set(0, 10)) == book[:10]
    counts = np.unique([number for _, number in book], return_counts=True)[1]
    assert len(counts) == 100 and stats.chisquare(counts).pvalue > 0.01
    assert task.bits_per_example() == pytest.approx(math.log2(100))
