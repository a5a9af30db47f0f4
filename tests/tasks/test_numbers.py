"""Files of real numbers, and random labels."""

import io
import math
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare
from sklearn.preprocessing import StandardScaler

from memlab.errors import SettingError
from memlab.tasks.file import FileTask
from memlab.tasks.packaged import MNIST1D, Digits
from tests.support import job_for

X = (np.random.default_rng(0).normal(size=(12, 3)) * [1, 50, 0.2] + [0, 1e9, -3]).round(2)
Y = np.arange(12) % 3
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=Y)
CSV = FRAME.to_csv(index=False)
BARE = FRAME.to_csv(index=False, header=False)


def npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def make(content, validation=None, **more):
        for key, text in ("path", content), ("validation_path", validation):
            if text is not None:
                (tmp_path / key).write_bytes(text if isinstance(text, bytes) else text.encode())
                more[key] = str(tmp_path / key)
        return FileTask(**more)

    return make


def in_file_order(task, examples):
    examples = examples.select(examples.places.argsort())
    return task.vectors.values[examples.inputs[:, 0]], task.decode(examples.targets)


FORMS = {
    "header": CSV,
    "no header": BARE,
    "target first": FRAME[["label", "a", "b", "c"]].to_csv(index=False, header=False),
    "row numbers": FRAME.to_csv(),
    "numbered columns": FRAME.set_axis(range(4), axis=1).to_csv(),
    "savetxt": FRAME.to_csv(index=False, header=False, sep=" ", float_format="%.18e"),
    "labels as floats": FRAME.astype(float).to_csv(index=False),
    "a feature named count": CSV.replace("c,", "count,"),
    "spreadsheet": "Run 3, May 2024;;;;\n;;;;\n"
    + FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator=";\r\n")
    + ";;;;\n",
    "decimal commas, no header": BARE.replace(",", ";").replace(".", ","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "json lines": FRAME.to_json(orient="records", lines=True, double_precision=2),
    "parquet": FRAME.to_parquet(),
    "parquet lists": pd.DataFrame({"x": list(X), "label": Y}).to_parquet(),
    "npz": npz(x=np.asfortranarray(X), y=Y),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_numbers_and_the_same_name_with_no_setting(read, content):
    task = read(content)
    values, labels = in_file_order(task, task.training_set(0, 12))
    assert values.dtype == np.float32 and labels == list(map(str, Y))
    np.testing.assert_allclose(values, StandardScaler().fit_transform(X), atol=1e-5)
    assert task.identity() == read(npz(x=X[::-1], y=Y[::-1]), tokens="numbers").identity()
    assert task.identity() != read(npz(x=X + 1, y=Y)).identity()


def test_whole_numbers_are_read_on_request_and_labels_may_be_phrases(read):
    text = "1,20,iris setosa\n3,10,other\n2,30,other\n"
    task = read(text, tokens="numbers")
    values, labels = in_file_order(task, task.training_set(0, 3))
    assert labels == ["iris setosa", "other", "other"] and task.shape.target_vocabulary == 2
    np.testing.assert_allclose(values, np.array([[-1, 0], [1, -1], [0, 1]]) * 1.5**0.5, atol=1e-6)


def test_validation_data_do_not_enter_the_standardization_and_columns_go_by_name(read):
    far = FRAME[8:].assign(a=X[8:, 0] + 100)
    task = read(FRAME[:8].to_csv(), far[["c", "label", "b", "a"]].to_csv())
    scaled = StandardScaler().fit(X[:8]).transform(far.to_numpy()[:, :3])
    np.testing.assert_allclose(in_file_order(task, task.validation_set())[0], scaled, atol=1e-4)
    np.testing.assert_allclose(task.encode(far.to_numpy()[:, :3]), scaled, atol=1e-4)

    task = read(CSV, held_out=5)
    values, _ = in_file_order(task, task.training_set(0, 7))
    np.testing.assert_allclose([values.mean(0), values.std(0)], [[0] * 3, [1] * 3], atol=1e-5)


def test_images_keep_their_shape_and_one_scale(read):
    images = np.random.default_rng(0).integers(256, size=(12, 1, 4, 5), dtype=np.uint8)
    task = read(npz(pixels=images, y=Y), columns={"input": "pixels"})
    values, _ = in_file_order(task, task.training_set(0, 12))
    np.testing.assert_allclose(values, (images - images.mean()) / images.std(), atol=1e-6)


def with_cell(cell, row=3, column="b", **options):
    frame = FRAME.astype(object)
    frame.loc[row, column] = cell
    return frame.to_csv(index=False, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell(""), "line 5 has no value in column 'b'"),
        (with_cell("NaN"), "line 5 has no value in column 'b'"),
        (with_cell("inf"), "line 5 has 'inf' in column 'b'"),
        (with_cell("high", row=0, header=False), r"line 1 has 'high' in column 1 \(counted"),
        (with_cell("1,234", sep=";"), "line 5 has '1,234' in column 'b', whose comma"),
        (with_cell("NA", column="label"), "line 5 has no label in column 'label'"),
        (with_cell("l", column="label"), "line 5 has 'l', which seems not to be a class"),
        (FRAME.assign(label=["cat", "dog"] * 5 + ["cat", "Cat"]).to_csv(), "13 has 'Cat'"),
        (CSV + "0.5,1.5\n", "line 14 has no label in column 'label'"),
        (CSV + "0.5,1.5,2,2,2\n", "line 14 has 5 cells where line 1 has 4"),
        (FRAME.assign(label=X[:, 0]).to_csv(), "targets must be classes"),
        (FRAME.assign(a=Y).to_csv(header=False, index=False), "add task.columns.target"),
        (CSV + CSV.split("\n")[1][:-1] + "1", "line 2 and line 14 give .* two targets"),
        (npz(x=np.where(X[4, 2] == X, np.nan, X), y=Y), r"row 4 has nan at x\[4, 2\]"),
        (npz(x=X, y=Y.astype(object)), "has Python objects in x or y"),
        (npz(x=X, y=np.eye(3)[Y]), "one label for each example"),
        (npz(data=X, y=Y), r"no array 'x' among \['data', 'y'\]"),
        (npz(x=X, y=Y)[:-30], "not an .npz"),
    ],
    ids=lambda value: "" if len(value) > 70 else value,
)
def test_a_refusal_names_the_place_and_the_cause(read, content, message):
    with pytest.raises(SettingError, match=message):
        read(content)


def test_a_validation_file_must_have_the_same_columns(read):
    with pytest.raises(SettingError, match=r"validation_path.*lacks the column 'c'"):
        read(CSV, FRAME.drop(columns="c").to_csv())
    with pytest.raises(SettingError, match=r"the shape \(2,\), and those of task.path \(3,\)"):
        read(npz(x=X, y=Y), npz(x=X[:, :2], y=Y))


def test_a_table_is_held_once_for_all_jobs(read):
    x = np.random.default_rng(0).normal(size=(300, 3000))
    content = npz(x=x, y=np.arange(300) % 2)
    read(CSV)  # imports
    tracemalloc.start()
    tasks = [read(content, noise=noise) for noise in (0, 0.1, 0.2)]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(tasks) * x.size < held < 1.1 * 4 * x.size


def test_digits_are_scikit_learns_and_need_the_extra(monkeypatch):
    task = Digits(held_out=500)
    assert (task.total(), task.shape.input_shape, task.shape.vocabulary) == (1297, (1, 8, 8), 10)
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(SettingError, match="pip install scikit-learn"):
        Digits(held_out=1)


@pytest.mark.slow
def test_mnist1d_is_made_offline_and_leaves_the_global_generator_alone():
    before = np.random.get_state()[1].copy()
    task = MNIST1D()
    assert (task.total(), task.validation_size, task.shape.input_shape) == (4000, 1000, (1, 40))
    assert np.array_equal(np.random.get_state()[1], before)


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        ("task=modular task.modulus=61 task.held_out=50 task.suffix_bits=2", 61),
        ("task=digits", 10),
        ("task=addition task.digits=2 task.held_out=50", 199),
    ],
)
def test_random_labels_are_even_unrelated_and_only_for_training(words, labels):
    plain, task = (job_for(f"{words} task.random_labels={on}").task for on in ("false", "true"))
    true, drawn = plain.training_set(3, 1200), task.training_set(3, 1200)
    length = task.answer_shape.target_length
    counts = np.unique(drawn.targets[:, :length], axis=0, return_counts=True)[1]
    assert task.bits_per_example() == pytest.approx(math.log2(labels) + task.suffix_bits, abs=0.03)
    assert plain.bits_per_example() is None and "random_labels" not in plain.identity()
    assert 0.95 * labels < len(counts) <= labels and chisquare(counts).pvalue > 1e-3
    assert (drawn.targets == true.targets).all(1).mean() < 1 / labels + 0.03
    assert np.array_equal(drawn.inputs, true.inputs)
    assert np.array_equal(task.training_set(3, 77).targets, drawn.targets[:77])
    assert np.array_equal(task.validation_set().targets, plain.validation_set().targets)


def test_labels_that_are_random_already_keep_their_entropy():
    plain, task = (job_for(f"task.random_labels={on}").task for on in ("false", "true"))
    assert task.bits_per_example() == plain.bits_per_example()
    assert np.array_equal(task.training_set(0, 9).targets, plain.training_set(0, 9).targets)
