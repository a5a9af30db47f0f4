"""Every kind of file that the manual has promised to read keeps its trials' names.

released_names.yaml was written by the first release's reader. An entry may change only if the file
was misread.
"""

import hashlib
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from memlab.tasks.file import FileTask
from memlab.tasks.packaged import Digits

EXAMPLES = Path(__file__).parents[3] / "examples"
X = (np.random.default_rng(0).normal(size=(64, 3)) * [1, 50, 0.2] + [0, 1e4, -3]).round(3)
Y = np.arange(64) % 3
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=Y)
WHOLE = (TABLE * [100, 1, 100, 1]).round().astype(int)
SPECIES = TABLE.rename(columns={"label": "kind"}).assign(kind=np.array(["x", "y y", "z"])[Y])
TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello", "weight": 0},
    {"role": "user", "content": "Where is Ava?"},
    {"role": "assistant", "content": "In Varn"},
    {"role": "user", "content": "And Bo?"},
    {"role": "assistant", "content": "Lome"},
]
FACTS = pd.DataFrame({"q": ["Where is Ava?", "Bo, Zoë; 007"], "a": ["Varn", '"NA" 1.10']})


def lines(*records):
    return "\n".join(map(json.dumps, records))


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def named(*names):
    """The facts under two names, or with a middle column under three."""
    table = FACTS if len(names) == 2 else FACTS.assign(more=["", "now"])[["q", "more", "a"]]
    return table.set_axis(names, axis=1)


def case(content, **settings):
    return {"path": content, **settings}


PAIRS = named("input", "target")
BY_POSITION = {"input": 0, "target": 1}
CASES = {
    "tabs": case(PAIRS.to_csv(index=False, sep="\t")),
    "commas": case(PAIRS.to_csv()),
    "semicolons": case("A title\n\n" + PAIRS.to_csv(index=False, sep=";"), tokens="chars"),
    "bars": case(PAIRS.to_csv(index=False, sep="|")),
    "parquet": case(PAIRS.to_parquet()),
    "parquet by position": case(FACTS.set_index("q").to_parquet(), columns=BY_POSITION),
    "json": case(PAIRS.to_json(orient="records")),
    "json lines": case(PAIRS.to_json(orient="records", lines=True)),
    "json lists": case(lines(["a", 1], ["b", [2, "c"]]), name="a.jsonl", columns=BY_POSITION),
    "nested keys": case(
        lines({"x": {"y": "a"}, "z": ["b", "c"]}), columns={"input": "x.y", "target": "z"}
    ),
    "no header": case('"Hamlet" is by\tW. S.\nb, c\t2\nclass\t3'),
    "no header, words above numbers": case("0/0\tundefined\n1/1\t1\n2/1\t2\n3/1\t3"),
    "no header, counting": case("0\t1\n1\t2\n2\t3"),
    "no header, few floats": case("0.5 1.5\t2.0\n1.5 1.5\t3.0"),
    "positions": case("x,answer,1\ny,b,2", columns={"input": [0, 1], "target": 2}),
    "positions of whole numbers": case("1,2,3\n2,2,4", columns={"input": [0, 1], "target": 2}),
    "named whole numbers": case(
        "a,b,c\n1,2,3\n2,2,4", columns={"input": ["a", "b"], "target": "c"}
    ),
    "separator": case("12+7=19\n3+4=7", separator="=", tokens="chars"),
    "long separator": case("a -> b c\nd -> e", separator="->"),
    "template": case(FACTS.to_csv(), template="Q: {q}!", columns={"target": "a"}),
    **{
        " ".join(names): case(named(*names).to_json(orient="records", lines=True))
        for names in [
            ("instruction", "input", "output"),
            ("instruction", "context", "response"),
            ("instruction", "output"),
            ("instruction", "response"),
            ("input", "output"),
            ("prompt", "completion"),
            ("prompt", "response"),
            ("question", "answer"),
            ("question", "context", "answers"),
            ("source", "target"),
            ("src", "tgt"),
            ("text", "label"),
        ]
    },
    "text and a true or false label": case(
        lines({"text": "a", "label": True}, {"text": "b", "label": False})
    ),
    "counterfact": case(
        lines(
            {"requested_rewrite": {"prompt": "{} is", "subject": "A", "target_new": {"str": "b"}}}
        )
    ),
    "answers": case(lines({"question": "a", "answers": ["x y", "z"]})),
    "answers that are digits": case(lines({"question": "a", "answer": [1, 2]})),
    "an answer that looks like a list": case(lines({"question": "a", "answer": '["x", "y"]'})),
    "an answer beside its options": case(
        lines({"question": "a", "choices": ["oak", "pear"], "answer": "pear"})
    ),
    **{
        f"item {item}": case(
            lines({"q": "a", "b": ["x y", "z"]}), columns={"input": "q", "target": f"b.{item}"}
        )
        for item in ("0", "any", "all")
    },
    "groups and counts": case("input,target,group,count\na,x,g,1\nb,y,,2.5\na,x,g,1\nc,x,h,0"),
    "clashes": case("a\t1\na\t2\nb\t1\nc\t3", validation_path="c\t4\nd\t1", drop_clashes=True),
    "three files": case("a\t1\nb\t2", validation_path="input,target\nc,1", new_path="d\t3\nb\t2"),
    "messages": case(lines({"messages": TURNS}), tokens="chars"),
    "messages in parquet": case(pd.DataFrame({"messages": [TURNS]}).to_parquet()),
    "sharegpt": case(
        lines({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]})
    ),
    "messages in two columns": case(lines({"prompt": TURNS[:-1], "completion": TURNS[-1:]})),
    "chats without their clashes": case(
        lines(*({"messages": [TURNS[q], TURNS[a]]} for q, a in [(3, 4), (3, 6), (5, 6)])),
        drop_clashes=True,
    ),
    "passages": case("One, two three four\n東京大阪", prefix="50%", tokens="chars"),
    "passages in json": case(lines({"text": "a b c", "label": False}), prefix="1"),
    "passages in a table": case("text\na, b c\nd, e f", name="a.csv", prefix="1"),
    **{
        name: case((EXAMPLES / name).read_bytes(), tokens="chars", held_out=5)
        for name in ("facts.tsv", "gcd.tsv", "towns.jsonl")
    },
    "floats": case(TABLE.to_csv(index=False), held_out=9),
    "floats, no header": case(TABLE.to_csv(index=False, header=False)),
    "floats, an id": case(TABLE.rename_axis("id").to_csv()),
    "floats, unnamed row numbers": case(TABLE.to_csv()),
    "floats, decimal commas": case("Title\n\n" + TABLE.to_csv(index=False, sep=";", decimal=",")),
    "floats, spaces": case(TABLE.to_csv(index=False, header=False, sep=" ")),
    "floats, a class": case(SPECIES.rename(columns={"kind": "Class"}).to_csv(index=False)),
    "floats, one column of words": case(SPECIES.assign(b=WHOLE["b"]).to_csv(index=False)),
    "floats, chosen": case(SPECIES.to_csv(), columns={"input": ["c", "a"], "target": "kind"}),
    "floats, target by position": case(TABLE.to_csv(index=False), columns={"target": 3}),
    "floats, a feature named count": case(TABLE.assign(count=Y**2).to_csv(index=False)),
    "floats, groups": case(TABLE.assign(group=np.where(Y, "p", "q")).to_csv(index=False)),
    "floats, the group is the class": case(SPECIES.rename(columns={"kind": "group"}).to_csv()),
    "floats under the names of text": case(
        TABLE.set_axis(["question", "answer", "c", "d"], axis=1).to_csv()
    ),
    "sums of decimals": case(
        "a,b,c\n0.5,1.5,2.0\n1.5,1.0,2.5", columns={"input": ["a", "b"], "target": "c"}
    ),
    "floats, counts": case(TABLE.assign(n=Y + 1).to_csv(index=False), columns={"count": "n"}),
    "floats, flags": case(TABLE.assign(d=Y > 1).to_json(orient="records", lines=True)),
    "floats, json": case(TABLE.to_json(orient="values"), name="a.json"),
    "floats, float32": case(TABLE.astype({"a": "float32"}).to_parquet()),
    "floats, lists": case(pd.DataFrame({"x": list(X), "label": Y}).to_parquet()),
    "floats, lists as text": case("".join(f"{row}\t{int(row[0] > 0)}\n" for row in X.tolist())),
    "floats, the label first": case("".join(f"{int(a > 0)}\t{a} {b} {c}\n" for a, b, c in X)),
    "floats, validation": case(
        TABLE[:50].to_csv(), validation_path=TABLE[50:][["label", "c", "b", "a"]].to_csv()
    ),
    "floats, validation in an npz": case(
        TABLE[:50].to_csv(), validation_path=npz(x=X[50:], y=Y[50:])
    ),
    "whole numbers": case(WHOLE.to_csv(index=False), tokens="numbers"),
    "whole numbers after a word": case(
        WHOLE.assign(label=SPECIES["kind"])[["label", "a", "c", "b"]].to_csv(
            index=False, header=False
        ),
        tokens="numbers",
    ),
    "npz": case(npz(x=X.astype(np.float32), y=Y)),
    "npz of images": case(
        npz(x=(X[:, None, :, None] * [100, 200]).astype(int), y=Y[:, None] * 1.0)
    ),
    "npz, named": case(
        npz(x_train=X, y_train=Y, x_test=X + 1, y_test=Y),
        columns={"input": "x_train", "target": "y_train"},
    ),
}


def name_of(task):
    """A hash of the task's part of a trial's name, and of the examples that a seed trains on."""
    examples = task.training_set(1, task.total())
    drawn = [examples.inputs.tolist(), examples.targets.tolist(), examples.places.tolist()]
    numbers = task.vectors and task.vectors.values.astype(float).round(4).tolist()
    text = json.dumps([task.identity(), drawn, numbers], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def task_for(folder, name="data", **settings):
    for key in settings.keys() & {"path", "validation_path", "new_path"}:
        content, path = settings[key], folder / f"{key}_{name}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        settings[key] = str(path)
    return FileTask(**settings)


@pytest.fixture(scope="module")
def released():
    return yaml.safe_load(Path(__file__).with_name("released_names.yaml").read_text())


@pytest.mark.parametrize("form", CASES)
def test_a_documented_file_keeps_its_name_and_its_examples(tmp_path, released, form):
    assert name_of(task_for(tmp_path, **CASES[form])) == released[form]


def test_digits_keep_their_name(released):
    assert name_of(Digits(held_out=500)) == released["digits"]
