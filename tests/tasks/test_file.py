"""Tasks from the user's own files."""

import csv
import io
import json
import math
import os
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memlab.cli import main
from memlab.errors import SettingError
from memlab.tasks import base
from memlab.tasks.file import FileTask
from memlab.tasks.reading import loading

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = [
    ("Paris, Texas", "007", "café"),
    ('say "hi"', "NA", "café"),
    ("null", "1.10 nan", "plain"),
    ("東京 🗼", "Zoë; True", "plain"),
]
HEADER = ("input", "target", "group")
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def everything(task):
    return sorted(row[1:] for row in base.listing(task, 0, task.total()) if row[0] != "split")


FORMS = {
    "csv": delimited(),
    "tsv from a spreadsheet": delimited(delimiter="\t"),
    "tsv by hand": "\n".join(map("\t".join, (HEADER, *ROWS))),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, indent="\t"),
    "json object": json.dumps({"name": "toy", "tags": ["a"], "examples": RECORDS}),
    "parquet": pd.DataFrame(RECORDS).to_parquet(),
    "bars": delimited(delimiter="|"),
    "spaces after quotes": delimited(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "windows": "\ufeff" + delimited(lineterminator="\r\n"),
    "old mac": delimited(lineterminator="\r"),
    "semicolons": "sep=;\n" + delimited(delimiter=";"),
    "all quoted": delimited(delimiter="\t", quoting=csv.QUOTE_ALL),
    "title and empty rows": "Facts,,\n,,\n" + delimited(lineterminator="\n,,\n\n"),
    "trailing separators": delimited([HEADER, *((*row, "") for row in ROWS)]),
    "padded cells": delimited([[f" {cell} " for cell in row] for row in (HEADER, *ROWS)]),
    "capitals": delimited([map(str.title, HEADER), *ROWS]),
    "other order": delimited([row[::-1] for row in (HEADER, *ROWS[::-1])]),
    "other columns": delimited([("", *HEADER, "id"), *((0, *row, 1) for row in ROWS)]),
    "separate accents": delimited().replace("é", "e\u0301", 1).replace("ë", "e\u0308"),
    "repeats": delimited([HEADER, *ROWS, *ROWS[:2]]),
}


@pytest.mark.parametrize("tokens", ["words", "chars"])
def test_every_form_of_a_file_gives_the_same_text_name_and_draws(task_of, tokens):
    plain = task_of(delimited(), tokens=tokens)
    for form, content in FORMS.items():
        task = task_of(content, name=form, tokens=tokens)
        assert everything(task) == sorted(ROWS), form
        assert task.identity() == plain.identity(), form
        assert np.array_equal(task.training_set(3, 3).inputs, plain.training_set(3, 3).inputs)


def test_a_files_name_is_pinned(task_of):
    assert task_of(delimited()).identity()["content"] == "02dd57eaa7e2deaa4166"


TEXT = st.text(st.sampled_from("ab07 ,;\"'\\#é東\n"), min_size=1, max_size=5)
TEXT = TEXT.filter(lambda text: text == text.strip())


@settings(max_examples=40)
@given(pairs=st.dictionaries(TEXT, TEXT, min_size=1, max_size=6), separator=st.sampled_from(",;"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, pairs, separator):
    path = tmp_path_factory.mktemp("data") / "data.csv"
    path.write_bytes(delimited([HEADER[:2], *pairs.items()], delimiter=separator).encode())
    task = FileTask(path=str(path), tokens="chars")
    assert everything(task) == sorted(pairs.items())
    examples, shape = task.training_set(0, len(pairs)), task.shape
    assert examples.inputs.max() < shape.input_vocabulary <= shape.vocabulary
    assert examples.targets.max() < shape.target_vocabulary <= shape.vocabulary
    ends = shape.end_token is not None
    assert ends == (len({len(target) for target in pairs.values()}) > 1)
    assert shape.scored(examples.targets).sum() == sum(len(t) + ends for t in pairs.values())


def test_headerless_lines_keep_their_quotes_and_a_possible_header_is_noted(task_of):
    task = task_of('+ 12 + 18\t+ 6\n"Hamlet" is by\t"W. S.\n"To be\tor not\n')
    assert everything(task) == [
        ('"Hamlet" is by', '"W. S.'),
        ('"To be', "or not"),
        ("+ 12 + 18", "+ 6"),
    ]
    assert not task.notes()
    for header in "english\tgerman", "0\t1":
        assert "line 1 is read as an example" in task_of(f"{header}\none\teins\n").notes()[0]
    with pytest.raises(SettingError, match=r"among 'pair' \('1 2'\), 'sum' \('3'\)"):
        task_of("pair\tsum\n1 2\t3\n")


def test_json_numbers_stay_as_written_and_lists_are_words(task_of):
    lines = '{"input": [12, "x"], "target": 1.10}\n{"input": " a", "target": true, "group": null}'
    assert everything(task_of(lines, tokens="chars")) == [(" a", "true"), ("12 x", "1.10")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\t1\n\nb\t2\na\t3\nb\t4", "line 1 and line 4 give 'a' two targets"),
        ('input,target\n"x\ny",1\na  b,1\na b,2', "line 4 and line 5 give 'a  b' two targets"),
        ("input,target,group\na,1,x\na,1,y", "line 2 and line 3 give 'a' two groups"),
        ("input,target,group\na,1,x\nb,1,noisy", "line 3 has the group noisy"),
        ("input,target\na,1\nb,\n", "line 3 has no target"),
        ("input,target\na,1\nb,2,3\n", "line 3 has 3 cells where line 1 has 2"),
        ('input,target\n"a\n",1\nb,2,3,4\n', "line 4 has 4 cells"),
        ('input,target\na,1\n"b,2\nc,3\n', "line 3 opens a quote"),
        ('input\ttarget\tgroup\na\t"1\n2"\tx\n', "line 2 has a line break inside a cell"),
        ("input,target\na,1\ninput,target\nb,2", "line 3 is a header"),
        ("a\t1\ninput\ttarget\nb\t2", "line 1 has data above the header"),
        ("input,target,Target\na,1,2", "2 columns named target"),
        ("\ufeffinput,target\r\na,1\r\n" * 2, "line 3 is a header"),
        ('input,target\n"Hamlet" is by,W. S.', "line 2 opens a quote"),
        ('{"input": "a \\ud83d", "target": "b"}', "line 1 has half of a character"),
        ('{"input": ' * 100_000 + "1" + "}" * 100_000, "nested too deeply"),
        ('[{"input": "a", "target": 1}, {"input": "b"}]', "record 2 has no target"),
        ("Sums\n1 + 2\t3", "line 1 is 'Sums'.* if it is a title"),
        ('# sums\n{"input": "a", "target": 1}', "line 2 is JSON, but"),
        (b"PAR1 not really PAR1", "damaged Parquet"),
        ("input,target", "no examples"),
        ("\n \n", "empty"),
        ('{"input": "a", "target": "1"}\n{"input": "b", ', "line 2 is not JSON"),
        ('{"input": "a", "target": null}', "line 1 has no target"),
        ('{"input": [{"a": 1}], "target": 1}', "line 1 has something other than text"),
        ("a\t1\n" + "b " * 5000 + "\t2", "longest example is on line 2.* the limit is 4,096"),
        ("input,target,group\n" + "".join(f"{n},1,{n}\n" for n in range(101)), "101 groups"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_bad_file_is_refused_with_its_line(task_of, content, message):
    with pytest.raises(SettingError, match=rf"^task\.path=.*{message}") as refusal:
        task_of(content).check_length()
    assert "\n" not in str(refusal.value)


SUMS = [("12+7", "19"), ("3+40", "43")]


def json_lines(**columns):
    return pd.DataFrame(columns).to_json(orient="records", lines=True)


@pytest.mark.parametrize(
    "content",
    [
        json_lines(prompt=["12+7", "3+40"], completion=[19, 43]),
        json_lines(instruction=["12+7", "3+40"], input=["", ""], output=[19, 43]),
        "id,Answer,Question\n1,19,12+7\n2,43,3+40",
        "question\tanswer\n12+7\t19\n3+40\t43",
        "input\toutput\n12+7\t19\n3+40\t43",
        "prompt,completion,input,target\na,b,12+7,19\nc,d,3+40,43",
    ],
)
def test_well_known_names_need_no_setting(task_of, content):
    assert everything(task_of(content)) == SUMS


def test_alpacas_input_follows_its_instruction(task_of):
    task = task_of(json_lines(output=["b a"], input=["a b"], instruction=["reverse"]))
    assert everything(task) == [("reverse a b", "b a")] and not task.notes()


@pytest.mark.parametrize(
    ("content", "samples", "names"),
    [
        (
            json_lines(case_id=[0, 1], prompt=["12+7", "3+40"], target_new=[19, 43]),
            "'case_id' ('0'), 'prompt' ('12+7'), 'target_new' ('19')",
            ["prompt", "target_new"],
        ),
        (
            json_lines(subject=["a", "b"], src=["12+7", "3+40"], answers=[["19"], ["43"]]),
            "'subject' ('a'), 'src' ('12+7'), 'answers' (['19'])",
            ["src", "answers"],
        ),
        ("id,q,a\n1,12+7,19\n2,3+40,43", "'id' ('1'), 'q' ('12+7'), 'a' ('19')", ["q", "a"]),
        ("12+7,19\n3+40,43", "'12+7' ('3+40'), '19' ('43')", [0, 1]),
    ],
)
def test_other_names_are_listed_with_samples_and_none_is_advised(
    tmp_path, capsys, content, samples, names
):
    (tmp_path / "data").write_text(content)
    command = ["examples", "task=file", f"task.path={tmp_path / 'data'}"]
    assert main(command) == 2
    (message,) = capsys.readouterr().err.splitlines()
    blanks = re.findall(r"task\.columns\.\w+=\w+", message)
    assert samples in message and blanks == ["task.columns.input=NAME", "task.columns.target=NAME"]
    filled = [blank.replace("NAME", str(name)) for blank, name in zip(blanks, names, strict=True)]
    assert main([*command, *filled]) == 0
    printed = list(csv.reader(capsys.readouterr().out.splitlines()))
    assert sorted(tuple(row[1:]) for row in printed[1:]) == SUMS


def test_alternative_answers_are_not_one_answer(task_of):
    def targets(name, lists, suffix=""):
        content = json_lines(q=["a", "b"], **{name: lists})
        task = task_of(content, columns={"input": "q", "target": name + suffix})
        return [target for _, target in everything(task)]

    aliases, unclear = [["Ava Quill", "A. Quill"], ["three", "3"]], [["x", "y"], ["three", "3"]]
    assert targets("answer", aliases) == ["Ava Quill", "three"]
    assert targets("answer", aliases, ".1") == ["A. Quill", "3"]
    assert targets("answer", [["1", "2"], ["3"]]) == ["1 2", "3"]
    assert targets("answer", unclear, ".all") == targets("tokens", unclear) == ["x y", "three 3"]
    assert targets("answer", unclear) == targets("other", unclear, ".any") == ["x", "three"]
    with pytest.raises(SettingError, match=r"add \.any to that name"):
        targets("other", aliases)


def test_floats_are_numbers_but_may_be_text(task_of):
    values = np.random.default_rng(0).normal(size=(60, 4))
    for form in "{:.3f} {:.3f} {:.3f} {:.3f}", "[{:.2e}, {:.2e}]", "{:.3f},{:.3f}", "0 0 0 {:.4f}":
        floats = "".join(f"{form.format(*row)}\t{int(row[0] > 0)}\n" for row in values)
        assert task_of(floats).shape.input_shape in ((2,), (4,))
        assert task_of(floats, tokens="chars").total() == 60
    versions = "".join(f"release 1.{n} costs\t{n % 3}.5\n" for n in range(200))
    assert task_of(versions).total() == 200


def test_a_separator_does_not_cut_json(task_of):
    with pytest.raises(SettingError, match="is JSON, whose fields"):
        task_of(json_lines(text=["Q: Where?\nA: Varn"]), separator="A: ")
    assert everything(task_of('{"a": 1}\t5', separator=r"\t")) == [('{"a": 1}', "5")]


def test_clashes_are_counted_and_may_be_dropped(task_of):
    clashes, rest = "a\t1\na\t1\nb\t2\na\t3\nb\t4\n", "c\t5\nd\t6"
    with pytest.raises(SettingError, match=r"line 1 and line 4 .* 2 inputs .*drop_clashes=true"):
        task_of(clashes + rest)
    task = task_of(clashes + rest, drop_clashes=True)
    assert task.identity() == task_of(rest).identity() and "2 inputs" in task.notes()[0]
    with pytest.raises(SettingError, match="no other is left"):
        task_of(clashes, drop_clashes=True)


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), compression="zstd")
    return file.getvalue()


def test_parquet_is_read_as_it_was_written(task_of):
    content = parquet(
        input=pa.array([[0.1, 3.8], [1, 2]], pa.list_(pa.float32())),
        target=[Decimal("1.10"), Decimal("2.00")],
        group=pa.array([0.1, math.nan], pa.float32()),
        born=pa.array([-800_000, 0], pa.date32()),  # before the year 1, which Python cannot hold
    )
    task = task_of(content)
    assert everything(task) == [("0.1 3.8", "1.10", "0.1"), ("1.0 2.0", "2.00", "")]
    assert task.what_was_read().endswith("Left out: 'born'.")
    with pytest.raises(SettingError, match=r"among 'q' \('a'\), 'a' \(1\);"):
        task_of(parquet(q=["a", "b"], a=[1, 2]))


def test_parquet_is_judged_by_what_its_used_columns_unpack_to(task_of, monkeypatch):
    monkeypatch.setattr(base, "memory_limit", lambda: 2_000_000)
    short, long = list(map(str, range(500))), ["a" * 1000] * 500
    assert task_of(parquet(input=short, target=short, other=long)).total() == 500
    for columns in {"input": short, "target": long}, {"input": [1] * 9000, "target": [1] * 9000}:
        with pytest.raises(SettingError, match="reading it needs"):
            task_of(parquet(**columns))


def test_how_the_examples_were_read_is_not_in_the_name(task_of):
    plain, swapped = task_of("12+7\t19\n3+40\t43"), {"input": 1, "target": 0}
    for task in [
        task_of("19 <- 12+7\n43 <- 3+40", separator="<-", columns=swapped),
        task_of('[[19, "12+7"], [43, "3+40"]]', name="a.json", columns=swapped),
        task_of("input,target\n19,12+7\n43,3+40", columns=swapped),
        task_of(
            "q,Sum,group\n12+7,19,a\n3+40,43,b",
            columns={"input": 0, "target": "sum", "group": None},
        ),
    ]:
        assert everything(task) == SUMS and task.identity() == plain.identity()


def test_a_list_of_columns_is_joined_and_unused_keys_are_noted(task_of):
    records = [("reverse", "a b", "b a"), ("greet", "", "hi")]
    table = pd.DataFrame(records, columns=["instruction", "input", "target"])
    for content in table.to_json(orient="records"), table.to_csv(index=False), table.to_parquet():
        task = task_of(content, columns={"input": ["instruction", "input"]}, tokens="chars")
        assert everything(task) == [("greet", "hi"), ("reverse a b", "b a")] and not task.notes()
    line = task_of(table[:1].to_json(orient="records", lines=True)).what_was_read()
    assert line.endswith("Left out: 'instruction'.")


def test_parquet_keeps_whole_numbers_and_lists(task_of):
    columns = {"input": [[1, 2], [3]], "target": [4, 5], "group": pd.array([7, None])}
    content = pd.DataFrame(columns).to_parquet()
    assert everything(task_of(content)) == [("1 2", "4", "7"), ("3", "5", "")]


def test_bad_settings_are_refused_by_name(task_of, tmp_path):
    two = "a\t1\nb\t2 3"
    for make, message in [
        (lambda: FileTask(path=None), "task.path: give a data file"),
        (lambda: FileTask(path=str(tmp_path)), "task.path=.*ordinary file"),
        (lambda: task_of(two, validation_path="nowhere"), "task.validation_path=nowhere: No such"),
        (lambda: task_of(two, "c\t1\na\t2"), "task.path=.*line 1 and line 2 of .*valid give"),
        (lambda: task_of(two, two, held_out=1), "task.held_out=1: give it or"),
        (lambda: task_of(two, columns={"input": -1}), "task.columns.input=-1: give a name"),
        (lambda: task_of(two, columns={"imput": 0}), "task.columns.imput: .* did you mean input"),
        (lambda: task_of(two, columns={"input": 0, "target": 2}), "task.path=.*no column 2 among"),
        (lambda: task_of(two, held_out=2), "task.held_out=2: must be fewer than the 2"),
        (lambda: task_of(two, suffix_bits=2).check(), "task.suffix_bits=2: needs targets"),
        (lambda: task_of(two, entropy=99).check(), "task.entropy=99: .* at most 6.00"),
        (lambda: task_of(two, entropy=1, noise=0.5).check(), "task.entropy: task.noise"),
        (lambda: task_of("a\t1\nb\t1", noise=0.5).check(), "task.noise: .* all alike"),
        (
            lambda: task_of("".join(f"{n}\t1\n" for n in range(30_001))),
            "task.tokens=words: .*chars",
        ),
    ]:
        with pytest.raises(SettingError, match=f"^{message}"):
            make()


def test_a_file_that_memory_cannot_hold_is_refused(task_of, monkeypatch):
    monkeypatch.setattr(base, "memory_limit", lambda: 2_000_000)
    short = "".join(f"{n}\t1\n" for n in range(500))
    assert task_of(short).total() == 500
    with pytest.raises(SettingError, match=r"^task\.path=.*longest is on line 501.*of memory"):
        task_of(short + "a " * 1000 + "\t1")
    with pytest.raises(SettingError, match=r"^task\.path=.*reading it needs"):
        task_of(short * 20)


def test_an_edit_renames_the_task_even_with_the_same_length_and_time(task_of):
    before = task_of("a\t1\nb\t2\nc\t1")
    was, times = before.identity(), Path(before.path).stat()
    Path(before.path).write_text("a\t1\nb\t2\nc\t2")
    os.utime(before.path, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = FileTask(path=before.path)
    assert ("c", "2") in everything(after) and after.identity() != was
    assert after.settings()["content"] != before.settings()["content"]
    assert ("c", "1") in everything(before) and before.identity() == was
    parses = loading.load.cache_info().misses
    assert FileTask(path=before.path, entropy=1.0).identity() == after.identity()
    assert loading.load.cache_info().misses == parses


def test_groups_and_the_validation_file_are_part_of_the_name(task_of):
    tasks = [
        task_of("a\t1\nb\t2\nc\t1"),
        task_of("a\t1\nb\t2", "c\t1"),
        task_of("a\t1\nc\t1", "b\t2"),
        task_of("input,target,group\na,1,x\nb,2,x\nc,1,"),
        task_of("input,target,group\na,1,x\nb,2,\nc,1,x"),
    ]
    assert len({task.identity()["content"] for task in tasks}) == len(tasks)


def test_repeats_are_counted_and_shared_inputs_reported(task_of):
    task = task_of("input,target\na,1\nb,2\na,1\na,1\nc,3", "input,target\nb,2\nd,4\nb,2\ne,5")
    assert (task.total(), task.validation_size) == (3, 3)
    assert sorted(task.as_text(task.validation_set())) == [("b", "2"), ("d", "4"), ("e", "5")]
    training, validation, shared = task.notes()
    assert "data: 2 exact repeats dropped; to keep repeats, add a column named count" in training
    assert validation.endswith("valid: 1 exact repeat dropped.")
    assert "shares 1 of its 3 inputs" in shared


def test_seeds_have_nested_subsets_that_avoid_the_held_out_set():
    task = FileTask(path=str(EXAMPLES / "gcd.tsv"), tokens="chars", held_out=600)
    small, whole = (task.as_text(task.training_set(1, size)) for size in (100, task.total()))
    held = task.as_text(task.validation_set())
    assert small == whole[:100] and len({*whole, *held}) == len(whole) + 600 == 3600
    assert len({*small} & {*task.as_text(task.training_set(2, 100))}) < 15
    for examples in task.training_set(1, 500), task.validation_set():
        divisors = [math.gcd(*map(int, q.split())) for q, _ in task.as_text(examples)]
        assert task.decode(examples.targets) == list(map(str, divisors))
        assert examples.subsets["coprime"].tolist() == [d == 1 for d in divisors]
        assert examples.subsets["common"].tolist() == [d > 1 for d in divisors]


def test_text_is_encoded_as_in_training():
    task = FileTask(path=str(EXAMPLES / "facts.tsv"), tokens="chars", entropy=10.64)
    examples = task.training_set(0, 50)
    questions, answers = zip(*task.as_text(examples), strict=True)
    assert np.array_equal(task.encode(questions), examples.inputs)
    assert np.array_equal(task.encode(answers, "target"), examples.targets)
    assert task.bits_per_example() == 10.64
    for text, message in ("Ba?", r"'\?' is in no input"), ("a" * 7, "at most 6 chars"):
        with pytest.raises(SettingError, match=message):
            task.encode([text])


def test_a_suffix_lies_within_the_targets_vocabulary(task_of):
    task = task_of("a b\tx\nc\ty\nd\tx", suffix_bits=8)
    examples = task.training_set(0, 3)
    assert set(examples.targets[:, 1:].ravel()) == {2, 3} and task.shape.target_vocabulary == 4
    assert all(set(target.split()[1:]) <= {"0", "1"} for _, target in task.as_text(examples))
