"""Data as it is published: conversations, templates, several right answers and passages."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from memlab.errors import SettingError
from memlab.tasks.file import FileTask
from tests.support import advance, job_for, stack_for
from tests.tasks.test_file import everything

FACTS = [("Where is Ava?", "Varn"), ("Where is Bo?", "Lome")]


def lines(records):
    return "\n".join(map(json.dumps, records))


def said(*texts, roles=("user", "assistant"), keys=("role", "content")):
    return [dict(zip(keys, (roles[n % 2], text), strict=True)) for n, text in enumerate(texts)]


def in_parts(text):
    return [{"type": "text", "text": part} for part in (text[:2], text[2:])]


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "messages": lambda q, a: {"messages": said(q, a)},
    "parts": lambda q, a: {"messages": said(in_parts(q), in_parts(a))},
    "parts with a value": lambda q, a: {
        "messages": said(*([{"type": "text", "value": text}] for text in (q, a)))
    },
    "preferences": lambda q, a: {"prompt": q, "chosen": a, "rejected": "No"},
    "sharegpt preferences": lambda q, a: {
        "conversations": [{"from": "human", "value": q}],
        "chosen": {"from": "gpt", "value": a},
        "rejected": {"from": "gpt", "value": "No"},
    },
    "squad": lambda q, a: {"question": q, "answers": {"text": [a], "answer_start": [3]}},
    "sharegpt": lambda q, a: {
        "id": q,
        "conversations": said(q, a, "Thanks", roles=("human", "gpt"), keys=("from", "value")),
    },
    "lists": lambda q, a: {"prompt": said(q), "completion": said(q, a)[1:]},
    "text and a list": lambda q, a: {"prompt": q, "completion": said(q, a)},
    "a list and text": lambda q, a: {"prompt": said(q), "completion": a},
    "counterfact": lambda q, a: {
        "paraphrase_prompts": ["x", "y"],
        "requested_rewrite": {
            "prompt": "Where is {}?",
            "subject": q[9:-1],
            "target_new": {"str": a},
        },
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_published_forms_need_no_setting_and_name_the_same_trials(task_of, form):
    records = [FORMS[form](*fact) for fact in FACTS]
    plain = task_of("\n".join(map("\t".join, FACTS)))
    for content in lines(records), json.dumps(records), parquet(records):
        task = task_of(content)
        assert everything(task) == FACTS and task.identity() == plain.identity()
    assert everything(task_of(lines(records[:1]))) == FACTS[:1]


def test_each_answer_is_an_example_with_all_that_was_said_before(task_of):
    turns, system = said("Hi", "Hello", "Ava?", "Varn"), {"role": "system", "content": "Be brief."}
    first = ("System: Be brief.\nUser: Hi\nAssistant:", "Hello")
    second = ("System: Be brief.\nUser: Hi\nAssistant: Hello\nUser: Ava?\nAssistant:", "Varn")
    for record, expected in [
        ({"messages": [system, *turns]}, [first, second]),
        ([system, *turns], [first, second]),
        ({"system": "Be brief.", "conversations": turns}, [first, second]),
        ({"prompt": [system, *turns[:3]], "completion": turns[3:]}, [second]),
        ({"messages": [system, turns[0], turns[1] | {"weight": 0}, *turns[2:]]}, [second]),
    ]:
        task = task_of(lines([record]), name="chat.jsonl")
        assert everything(task) == expected
    task = task_of(lines([{"log": said("a", "b")}, {"log": turns}]), columns={"input": "log"})
    columns = task.as_columns(0, 3)
    places = dict(zip(columns["target"], columns["place"], strict=True))
    assert places == {"b": 0, "Hello": 1, "Varn": 1}


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        (said([{"type": "image"}], "b"), "has content that is not text: .*image"),
        (said("a \ud83d", "b"), "has content that is not text"),
        (said("a", "b", roles=("user", "tool")), "has .*'tool'.*, not a message"),
        ([*said("a"), {"role": "assistant", "tool_calls": [{}]}], "has a message with tool_calls"),
    ],
)
def test_a_conversation_that_cannot_be_learned_is_refused(task_of, messages, fault):
    with pytest.raises(SettingError, match=f"line 2 {fault}"):
        task_of(lines([{"messages": said("q", "r")}, {"messages": messages}]))


@pytest.mark.parametrize("messages", [said("a"), said("a", "b")[1:], [], said("a", "")])
def test_a_conversation_with_nothing_to_learn_is_skipped_and_counted(task_of, messages):
    task = task_of(lines([{"messages": messages}, {"messages": said("q", "r")}]))
    assert everything(task) == [("q", "r")] and task.as_columns(0, 1)["place"] == [1]
    assert "Left out: 1 row in which no reply" in task.what_was_read()


def test_several_replies_to_a_prompt_are_all_learned_and_any_counts(task_of):
    pairs = [("Hi", "Good day."), ("Hi", "Good day."), ("Hi", "Hello."), ("Colour?", "Green.")]
    records = [{"messages": said(*pair)} for pair in pairs]
    task = task_of(lines(records))
    assert everything(task) == sorted(set(pairs))
    assert task.other_answers() == {pairs[0]: ["Hello."], pairs[2]: ["Good day."]}
    assert task.identity() == task_of(lines(records[::-1])).identity()

    validated = task_of(lines(records), lines([{"messages": said("Colour?", "Red.")}]))
    assert validated.other_answers() == task.other_answers()
    held = task_of(lines(records), held_out=1)
    assert held.as_text(held.validation_set()) == [pairs[3]]
    with pytest.raises(SettingError, match="only 1 examples can be held out"):
        task_of(lines(records), held_out=2)


def test_a_template_builds_the_input_and_other_braces_stay(task_of):
    table = "who,verb,town\nAva,is,Varn\nBo,is,Lome"
    task = task_of(table, template="Where {verb} {Who}?", columns={"target": "town"})
    assert everything(task) == FACTS
    for template, fault in ("Where is {name}?", "no column 'name'"), ("Where?", "in braces"):
        with pytest.raises(SettingError, match=fault):
            task_of(table, template=template, columns={"target": "town"})
    alpaca = lines([{"instruction": "Print {}", "input": "x", "output": "y"}])
    assert everything(task_of(alpaca)) == [("Print {} x", "y")]


def test_a_passage_is_cut_after_a_share_or_a_number_of_its_words(task_of):
    texts = ['"One, text,  three\tfour"', "東京大阪"]
    halves = [('"One, text,', '  three\tfour"'), ("東京", "大阪")]
    records = [{"text": text, "label": 1} for text in texts]
    for content in "\r\n\r\n".join(texts), lines(records), parquet(records):
        assert everything(task_of(content, prefix="50%", tokens="chars")) == halves
    task = task_of("id,body\n1,a b c d", name="t.csv", prefix="3", columns={"input": "body"})
    assert everything(task) == [("a b c", "d")]
    assert task.identity() != task_of("a b c\td").identity()
    for content, prefix, fault in [
        ("a b\nd e", "2", "no examples but 2 rows with nothing left"),
        ("a b", "100%", "give a share"),
        ("It was late.", None, "task.prefix=50%"),
        (lines([{"text": "a b"}]), None, "task.prefix=50%"),
    ]:
        with pytest.raises(SettingError, match=fault):
            task_of(content, prefix=prefix)


def test_a_small_model_needs_no_end_after_a_passage(task_of):
    task = task_of("a b c d\ne f g h i j", prefix="50%")
    assert sorted(task.shape.scored(task.draw(0, 2).targets).sum(1)) == [2, 3]


@pytest.mark.parametrize("suffix", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_small_model_is_right_with_any_answer(tmp_path, suffix):
    def stack_on(name, answers):
        path = tmp_path / name
        path.write_text(lines({"question": q, "answers": a} for q, a in answers.items()))
        words = f"task=file task.path={path} task.suffix_bits={suffix} size=3 protocol.lr=0.1"
        return stack_for(job_for(f"{words} study=final model.hidden_size=16"), [(3, 0)])

    taught = stack_on("taught", {"a": "x", "b": "y", "c": "z"})
    advance(taught, 60)
    asked = stack_on("asked", {"a": ["y", "no such", "x"], "b": ["z", "x"], "c": ["x", "z"]})
    asked.weights.copy_(taught.weights)
    (slot,), task = asked.data.slots, asked.job.task
    questions = task.decode(slot.tokens[:, :1])
    for score in (
        asked.score(slot, slot.tokens),
        asked.score_copy(slot, asked.model_copy(slot), slot.tokens),
    ):
        assert dict(zip(questions, score.right[:, 0], strict=True)) == {"a": 1, "b": 0, "c": 1}
    first_only = FileTask(
        path=task.path, suffix_bits=suffix, columns={"input": "question", "target": "answers.0"}
    )
    assert torch.equal(torch.tensor(first_only.training_set(0, 3).targets), slot.tokens[:, 1:])
    assert first_only.identity() != task.identity()
