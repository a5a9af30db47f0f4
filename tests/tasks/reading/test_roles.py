"""Which column is the input, the target or neither, and the line that says so."""

import io
import json
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from memlab.errors import SettingError
from memlab.tasks.file import FileTask
from tests.support import job_for
from tests.tasks.test_file import everything
from tests.tasks.test_numbers import in_file_order, npz
from tests.tasks.test_published_data import lines, said

ROWS = 60
RNG = np.random.default_rng(0)
LABELS = np.arange(ROWS) // 20  # sorted by class, so that a row's number gives its class away
NOISE = pd.DataFrame(RNG.normal(size=(ROWS, 2)).round(3), columns=["u", "v"])
TABLE = NOISE.assign(label=LABELS)
SEXES = RNG.choice(["F", "M"], ROWS)
NUMBERED = TABLE.set_axis(range(1, ROWS + 1))
SPARSE_NUMBERS = np.sort(RNG.choice(10**6, ROWS, replace=False))


def csv(table, **options):
    return table.to_csv(index=False, **options)


def follow(task_of, content, **given):
    """Returns the task that the first piece of advice in a refusal leads to."""
    with pytest.raises(SettingError) as refusal:
        task_of(content, **given)
    key, value = re.search(r" task\.([\w.]+)=(\w+)", str(refusal.value)).groups()
    group, _, role = key.partition(".")
    setting = {group: {role: value}} if role else {key: {"true": True}.get(value, value)}
    return task_of(content, **given, **setting)


WITH_ROW_NUMBERS = {
    "no header": NUMBERED.to_csv(header=False),
    "R's rownames": NUMBERED.rename_axis("rownames").to_csv(),
    "R's write.csv": NUMBERED.to_csv(quoting=2),
    "saved twice": TABLE.reset_index(names="Unnamed: 0.1").to_csv(),
    "named range in parquet": TABLE.rename_axis("sample").to_parquet(),
    "named index in parquet": TABLE.set_index(pd.Index(SPARSE_NUMBERS, name="s")).to_parquet(),
    "any name, in the middle": csv(TABLE.assign(n=range(100, 160))[["u", "n", "v", "label"]]),
    "shuffled since": csv(TABLE.assign(n=range(ROWS)).sample(frac=1, random_state=0)),
    "thinned out since": TABLE.set_axis(SPARSE_NUMBERS).to_csv(header=False),
    "named as an id": csv(TABLE.assign(PatientId=RNG.permutation(SPARSE_NUMBERS))),
    "remarks": csv(TABLE.assign(remarks=["check"] * 3 + [""] * 57)),
    "names": csv(TABLE.assign(who=[f"p{n}" for n in range(ROWS)])),
}


@pytest.mark.parametrize("content", WITH_ROW_NUMBERS.values(), ids=WITH_ROW_NUMBERS)
def test_a_column_that_only_tells_the_rows_apart_is_left_out_and_named(task_of, content):
    task = task_of(content)
    assert task.identity() == task_of(csv(TABLE)).identity()
    assert re.search(
        r"Left out: .*\((row numbers|60 different texts|mostly empty)\)", task.what_was_read()
    )


@pytest.mark.parametrize(
    "values",
    [np.arange(ROWS) % 24, RNG.integers(18, 90, ROWS), RNG.permutation(SPARSE_NUMBERS)],
    ids=["hours", "ages", "incomes"],
)
def test_other_whole_numbers_stay_inputs(task_of, values):
    assert task_of(csv(TABLE.assign(w=values))).input_names == ("u", "v", "w")


def test_row_numbers_are_an_input_once_they_are_named(task_of):
    content = NUMBERED.rename_axis("id").to_csv()
    assert task_of(content, columns={"input": ["id", "u"]}).input_names == ("id", "u")


def test_the_line_says_what_was_read(task_of):
    table = TABLE.assign(sex=SEXES).rename_axis("id")
    table.loc[3, "u"] = np.nan
    task = task_of(table.to_csv(), held_out=9, drop_missing=True)
    assert task.what_was_read() == (
        f"Read 60 rows of {task.path}, giving 50 examples to train on and 9 to validate on. "
        "Target: 'label', with 3 classes (0, 1, 2). "
        "Input: 2 standardized numbers from 'u', 'v', and one-hot 'sex' with 2 values. "
        "Left out: 'id' (row numbers); 1 row with a missing value."
    )


@pytest.mark.parametrize(
    ("content", "candidates", "target"),
    [
        (csv(TABLE.assign(s=SEXES)[["s", "u", "v", "label"]], header=False), "'0'.*'3'", 3),
        (csv(NOISE.assign(sex=SEXES, y=LABELS)), "'sex'.*'y'", "y"),
        (csv(NOISE.assign(y=LABELS, sex=SEXES)), "'y'.*'sex'", "y"),
        (csv(TABLE.assign(**{"class": SEXES})), "'label'.*'class'", "label"),
    ],
    ids=["category first", "y last", "y before the category", "two names"],
)
def test_two_possible_targets_are_asked_about_and_the_other_is_one_hot(
    task_of, content, candidates, target
):
    with pytest.raises(SettingError, match=f"2 columns that could be the target: {candidates}"):
        task_of(content)
    task = task_of(content, columns={"target": target})
    assert task.classes == ("0", "1", "2") and task.shape.input_shape == (4,)


def test_categories_are_one_hot_as_scikit_learn_makes_them_on_the_training_file(task_of):
    table = TABLE.assign(sex=SEXES, town=RNG.choice(["a b", "c", "d"], ROWS))
    training, validation = table[:55], table[55:].assign(town=["c", "new", "d", "c", "a b"])
    reference = make_column_transformer(
        (StandardScaler(), ["u", "v"]), (OneHotEncoder(handle_unknown="ignore"), ["sex", "town"])
    ).fit(training)
    for columns in {}, {"input": ["u", "v", "sex", "town"]}:
        task = task_of(csv(training), csv(validation.iloc[:, ::-1]), columns=columns)
        sets = (task.training_set(0, 55), training), (task.validation_set(), validation)
        for examples, rows in sets:
            values, _ = in_file_order(task, examples)
            np.testing.assert_allclose(values, reference.transform(rows), atol=1e-6)
    assert task.input_names == ("u", "v", "sex=F", "sex=M", "town=a b", "town=c", "town=d")


def test_an_input_that_is_the_target_by_another_name_is_pointed_out(task_of):
    assert not task_of(csv(TABLE.assign(sex=SEXES))).notes()
    (note,) = task_of(csv(TABLE.assign(name=np.array(["x", "y", "z"])[LABELS]))).notes()
    assert "'name' gives the target away" in note


@pytest.mark.parametrize("form", ["${:,.2f}", "{:.1f} kg", "{:,.1f}", "{:.0f}%"])
def test_amounts_are_not_taken_for_categories_or_names(task_of, form):
    amounts = [form.format(value) for value in RNG.uniform(1000, 9000, ROWS)]
    with pytest.raises(SettingError, match=r"line 2 has .* in column 'w', which is not a number"):
        task_of(csv(TABLE.assign(w=amounts)))


def test_sentences_beside_numbers_are_asked_about_and_alone_are_the_input(task_of):
    reviews = [f"this one of mine is number {n}" for n in range(ROWS)]
    with pytest.raises(SettingError, match=r"add task\.columns\.input=NAME"):
        task_of(csv(TABLE.assign(review=reviews)))
    task = task_of(csv(pd.DataFrame({"idx": range(ROWS), "review": reviews, "label": LABELS})))
    assert dict(everything(task)) == dict(zip(reviews, map(str, LABELS), strict=True))


def test_a_count_among_numbers_counts_once_it_is_named_or_is_all_ones(tmp_path):
    def task_for(counts, words=""):
        path = tmp_path / f"counts_{np.size(counts)}.csv"
        path.write_text(csv(pd.concat([TABLE, TABLE[:2]]).assign(count=counts)))
        return job_for(f"study=final size=5 task=file task.path={path} {words}").task

    uneven = [1] * 59 + [5, 2, 2]
    for task, most in (task_for(uneven, "task.columns.count=count"), 5), (task_for(1), 2):
        assert task.input_names == ("u", "v") and task.total() == ROWS
        assert task.training_set(0, ROWS).counts.max() == most
    measured = task_for(uneven)
    assert measured.input_names == ("u", "v", "count")
    assert measured.settings()["columns.count"] is None
    assert measured.settings()["columns.group"] == "group"


def savetxt(array, **options):
    text = io.StringIO()
    np.savetxt(text, array, **options)
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        TABLE.to_string(index=False, header=False),
        TABLE.to_string(index=False),
        savetxt(TABLE, header="u v label"),
        savetxt(TABLE[["label", "u", "v"]], header="label,u,v", delimiter=","),
    ],
    ids=["aligned", "aligned with a header", "a comment as the header", "the same with commas"],
)
def test_tables_as_numpy_and_pandas_print_them_are_read(task_of, content):
    assert task_of(content).identity() == task_of(csv(TABLE)).identity()


def test_signs_are_classes_and_whole_numbers_beside_a_label_need_no_setting(task_of):
    assert task_of(csv(NOISE.assign(label=["+", "-"] * 30))).classes == ("+", "-")
    pixels = pd.DataFrame(RNG.integers(256, size=(ROWS, 4))).add_prefix("pixel")
    assert task_of(csv(pixels.assign(label=LABELS))).shape.input_shape == (4,)
    unnamed = csv(pixels.assign(kind=SEXES))
    with pytest.raises(SettingError, match=r"add task\.tokens=numbers"):
        task_of(unnamed)
    assert task_of(unnamed, tokens="numbers").classes == ("F", "M")


def test_missing_values_are_counted_and_the_advice_leaves_them_out(task_of):
    gaps = TABLE.astype(object)
    gaps.loc[[3, 9], "v"], gaps.loc[9, "u"], gaps.loc[20, "label"] = "?", "", "NA"
    with pytest.raises(SettingError, match=r"line 5 has no value in column 'v'; .* 3 of its 60"):
        task_of(csv(gaps))
    task = follow(task_of, csv(gaps))
    assert task.identity() == task_of(csv(TABLE.drop([3, 9, 20]))).identity()
    assert sorted(task.training_set(0, 57).places) == list(TABLE.drop([3, 9, 20]).index)
    assert everything(follow(task_of, "input,target\na,1\nb,\n,2")) == [("a", "1")]
    x = np.where(np.arange(ROWS)[:, None] == 7, np.nan, NOISE)
    assert follow(task_of, npz(x=x, y=LABELS)).total() == ROWS - 1


@pytest.mark.parametrize(
    "names",
    [
        ("x_train", "y_train", "x_test", "y_test"),
        ("train_images", "train_labels", "val_images", "val_labels"),
    ],
)
def test_an_npz_with_splits_validates_on_its_own(task_of, names):
    arrays = [NOISE[:51], LABELS[:51], NOISE[51:], LABELS[51:]]
    content = npz(**dict(zip(names, arrays, strict=True)))
    apart = task_of(npz(x=arrays[0], y=arrays[1]), npz(x=arrays[2], y=arrays[3]))
    assert (apart.total(), apart.validation_size) == (51, 9)
    named = {"input": names[0], "target": names[1]}
    for task in task_of(content), task_of(content, content, columns=named):
        assert task.identity() == apart.identity()
    assert "Left out" not in task_of(content).what_was_read()
    assert task_of(content, held_out=5).total() == 46


def test_an_npz_of_too_many_rows_is_refused_by_its_header_alone(task_of):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in "xy":
            with archive.open(f"{name}.npy", "w") as stream:
                header = {"descr": "<f4", "fortran_order": False, "shape": (10_000_001,)}
                np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(SettingError, match="10,000,001 rows; the limit is 10,000,000"):
        task_of(content.getvalue())


@pytest.mark.parametrize("spell", [json.dumps, repr, lambda answers: str(np.array(answers))])
def test_answers_that_are_spelled_as_text_are_alternatives(task_of, spell):
    table = pd.DataFrame({"question": ["Where?"], "towns": [spell(["Port Elm", "Elm's"])]})
    chosen = {"input": "question", "target": "towns.any"}
    for task in (
        task_of(table.to_json(orient="records", lines=True), columns=chosen),
        task_of(csv(table, sep="\t"), columns=chosen),
        task_of(csv(table.rename(columns={"towns": "answers"}))),
    ):
        assert task.other_answers() == {("Where?", "Port Elm"): ["Elm's"]}


def test_the_validation_file_adds_no_right_answer_to_a_training_example(task_of, tmp_path):
    def lines(**answers):
        return "\n".join(json.dumps({"question": q, "answers": a}) for q, a in answers.items())

    held_out = tmp_path / "held_out.jsonl"
    held_out.write_text(lines(where=["Elm", "Oak"], who=["Ann", "Bo"], when=["May", "Ann"]))
    task = task_of(lines(where=["Elm", "Ash"], who=["Ann"]), validation_path=str(held_out))
    assert task.other_answers() == {("where", "Elm"): ["Ash"], ("when", "May"): ["Ann"]}


def test_a_reply_that_is_labelled_false_is_not_learned(task_of):
    facts = [("2+2?", "4", True), ("3+3?", "11", False), ("3+3?", "6", True)]
    table = pd.DataFrame(facts, columns=["prompt", "completion", "label"])
    chats = lines({"messages": said(q, a), "label": label} for q, a, label in facts)
    for content in chats, csv(table), table.to_parquet():
        task = task_of(content)
        assert everything(task) == [("2+2?", "4"), ("3+3?", "6")]
        assert task.what_was_read().endswith("Left out: 1 row whose 'label' is false.")
    as_digits = csv(table[:2].astype({"label": int}))
    assert everything(follow(task_of, as_digits)) == [("2+2?", "4")]
    assert task_of(as_digits, columns={"keep": None}).total() == 2


@pytest.mark.parametrize(
    ("options", "answers", "marks"),
    [
        ({"choices": [["oak", "pear"], ["tin", "wool"]]}, [1, 0], "01"),
        ({"options": [["oak", "pear"], ["tin", "wool"]]}, [2, 1], "12"),
        ({"choices": ["['oak', 'pear']", "['tin', 'wool']"]}, ["B", "A"], "AB"),
        ({"A": ["oak", "tin"], "B": ["pear", "wool"]}, ["B", "A"], "AB"),
        ({"option1": ["oak", "tin"], "option2": ["pear", "wool"]}, [2, 1], "12"),
    ],
)
def test_options_that_a_target_points_at_are_in_the_input(task_of, options, answers, marks):
    table = pd.DataFrame({"question": "Which?", **options, "answer": answers})
    task = task_of(table.to_json(orient="records", lines=True), tokens="chars")
    assert everything(task) == [
        ("Which?\n{}. oak\n{}. pear".format(*marks), str(answers[0])),
        ("Which?\n{}. tin\n{}. wool".format(*marks), str(answers[1])),
    ]


def test_columns_named_a_and_b_are_no_options_for_a_digit(task_of):
    assert everything(task_of("input,a,b,target\n1+2,1,2,3")) == [("1+2", "3")]


@pytest.mark.parametrize(
    "targets",
    [
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.date_range("2020-01-31", periods=2),
        pd.date_range("2020-01-31 08:30", periods=2, tz="UTC"),
        pd.date_range("2020-01-31", periods=2).date,
        pd.to_timedelta([1, 36], "h"),
        pd.Categorical(["x", "y"]),
    ],
    ids=["periods", "dates", "times", "plain dates", "durations", "categories"],
)
def test_parquet_gives_the_text_that_pandas_writes(task_of, targets):
    table = pd.DataFrame({"input": ["a", "b"], "target": targets})
    assert everything(task_of(table.to_parquet())) == everything(task_of(csv(table)))


@settings(max_examples=15, deadline=None)
@given(
    seed=st.integers(0, 1000),
    order=st.permutations(["u", "v", "sex", "label"]),
    separator=st.sampled_from(",;\t|"),
    index=st.booleans(),
    quoting=st.sampled_from([0, 1, 2]),
)
def test_any_way_to_save_a_table_names_the_trials_that_parquet_does(
    tmp_path_factory, seed, order, separator, index, quoting
):
    folder = tmp_path_factory.mktemp("data")
    table = TABLE.assign(sex=SEXES)[order]
    table.to_parquet(folder / "a")
    shuffled = table.sample(frac=1, random_state=seed)
    shuffled.to_csv(folder / "b", sep=separator, index=index, quoting=quoting)
    assert (
        FileTask(path=str(folder / "a")).identity() == FileTask(path=str(folder / "b")).identity()
    )
