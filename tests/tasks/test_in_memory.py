"""Arrays, tensors, tables and data sets in memory."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

from memlab.errors import SettingError
from memlab.tasks.in_memory import save_data, task_from_data
from tests.tasks.test_file import everything
from tests.tasks.test_numbers import in_file_order

RNG = np.random.default_rng(0)
X = RNG.integers(-400, 400, (12, 3)) / 8  # the same in float32 and float64
Y = np.arange(12) % 3
IMAGES = RNG.integers(256, size=(12, 3, 4, 5), dtype=np.uint8)
FRAME = pd.DataFrame(X, columns=["u", "v", "w"])
TENSORS = torch.tensor(X, dtype=torch.float32, requires_grad=True), torch.tensor(Y)

FORMS = {
    "arrays": ((X, Y), None),
    "lists": ((X.tolist(), Y.tolist()), None),
    "tensors": (TENSORS, None),
    "a sparse matrix": ((scipy.sparse.csr_array(X), Y[:, None]), None),
    "a frame and a series": ((FRAME, pd.Series(Y, index=range(50, 62))), None),
    "a frame": (FRAME.assign(outcome=Y), "outcome"),
    "a frame of numbered columns": (pd.DataFrame(X).assign(y=Y).set_axis(range(4), axis=1), 3),
    "a frame with an index": (FRAME.assign(y=Y).set_index(np.arange(12) * 7.5), "y"),
    "a frame of tensors": (pd.DataFrame({"x": list(TENSORS[0].detach().numpy()), "y": Y}), "y"),
    "a torch dataset": (TensorDataset(*TENSORS), None),
    "a subset of one": (Subset(TensorDataset(*TENSORS), range(11, -1, -1)), None),
}


@pytest.mark.parametrize(("data", "target"), FORMS.values(), ids=FORMS)
def test_every_form_names_the_trials_that_a_file_does(tmp_path, task_of, data, target):
    task = task_from_data(tmp_path, data, target=target)
    assert task.identity() == task_of(FRAME.assign(label=Y).to_csv()).identity()
    assert task.what_was_read().startswith("Read 12 rows of data, giving 12 examples")


def test_one_label_changes_the_content_and_no_other_setting(tmp_path):
    before = task_from_data(tmp_path, (X, Y))
    after = task_from_data(tmp_path, (X, np.where(np.arange(12) == 4, 0, Y)))
    assert {key for key, value in before.settings().items() if after.settings()[key] != value} == {
        "content"
    }
    assert save_data(tmp_path, (X, Y))["task.path"] == before.path
    assert len(list(tmp_path.iterdir())) == 2


def test_images_keep_their_shape_place_and_on_request_their_values(tmp_path):
    in_a_frame = pd.DataFrame({"image": list(IMAGES), "label": Y})
    for data in (IMAGES, Y), list(zip(torch.tensor(IMAGES), Y, strict=True)), in_a_frame:
        task = task_from_data(tmp_path, data, standardize=False)
        values, labels = in_file_order(task, task.training_set(0, 12))
        assert np.array_equal(values, IMAGES) and labels == list(map(str, Y))
    assert task.identity() != task_from_data(tmp_path, data).identity()


def test_lists_of_strings_are_text_with_a_validation_set(tmp_path):
    task = task_from_data(tmp_path, (["a b", "007"], ["x", "1.10"]), (["c"], [5]))
    assert everything(task) == [("007", "1.10"), ("a b", "x"), ("c", "5")]
    assert task.validation_size == 1 and task.without_validation().validation_size == 0


def test_no_name_among_the_inputs_of_a_pair_is_taken_for_its_target(tmp_path):
    inputs = FRAME.set_axis(["source", "class", "y"], axis=1)
    task = task_from_data(tmp_path, (inputs, Y), (inputs + 1, Y))
    assert task.input_names == ("source", "class", "y") and task.classes == ("0", "1", "2")


def test_bins_are_categories_and_sparse_columns_are_numbers(tmp_path):
    bins = pd.cut(Y * 2 % 3 // 2, [-1, 0, 1])
    frame = pd.DataFrame({"u": pd.arrays.SparseArray(X[:, 0]), "bin": bins, "label": Y})
    assert task_from_data(tmp_path, frame).input_names == ("u", "bin=(-1, 0]", "bin=(0, 1]")


def test_the_users_frame_is_left_as_it_was(tmp_path):
    frame = pd.DataFrame({"input": ["a", 1], "target": ["x", "y"]})
    assert everything(task_from_data(tmp_path, frame)) == [("1", "y"), ("a", "x")]
    assert frame["input"].tolist() == ["a", 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, Y[:-1]), "has 12 inputs and 11 targets"),
        ((X, np.eye(3)[Y]), r"shape \(12, 3\); give one label"),
        (([X[0], X[1, :2], X[2]], Y[:3]), r"\(3,\) in row 0, and \(2,\) in row 1"),
        ((np.where(X[4, 2] == X, np.nan, X), Y), r"row 4 has nan at x\[4, 2\].* 1 of its 12"),
        ((np.where(X[4, 2] == X, np.inf, X), Y), r"row 4 has inf at x\[4, 2\]"),
        ((X * 1e300, Y), "too large"),
        ((X, np.where(np.arange(12) == 5, np.nan, Y)), "row 5 has no label"),
        ((X, np.where(np.arange(12) == 5, -100, Y)), "row 5 has the label -100, out of the range"),
        ((X, [None, None, *Y[2:]]), "row 0 has no label.* 2 of its 12"),
        ((X, X[:, 0] + 0.01), "targets must be classes"),
        ((X, Y * 0), "needs 2 to 30,000 classes, not 1"),
        ((X[:0], Y[:0]), "has no examples"),
        ((X * 1j, Y), "give real numbers or strings"),
        (X, "of the type ndarray; give a pair"),
        (DataLoader(TensorDataset(*TENSORS)), "of the type DataLoader"),
        (TensorDataset(TENSORS[0]), "item 0 is not a pair"),
        ({"train": FRAME}, "choose one split"),
        (FRAME.assign(sex=["F", "M"] * 6, y=Y), "could be the target.*add target=NAME"),
        (FRAME.assign(y=Y, u=[None, *X[1:, 0]]), "row 0 has no value in column 'u'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_data_gets_one_line_that_names_the_argument(tmp_path, data, message):
    with pytest.raises(SettingError, match=f"^data: .*{message}") as refusal:
        task_from_data(tmp_path, data)
    assert "\n" not in str(refusal.value)


def test_validation_data_is_named_in_its_refusal_and_unseen_classes_in_a_note(tmp_path):
    with pytest.raises(SettingError, match=r"^validation: .*\(2,\), and those of data \(3,\)"):
        task_from_data(tmp_path, (X, Y), (X[:, :2], Y))
    (note,) = task_from_data(tmp_path, (X, Y), (X + 1, Y + 1)).notes()
    assert note.startswith("validation has classes that are never trained on") and "'3'" in note


@pytest.mark.slow  # importing the library takes seconds
def test_a_hugging_face_dataset_is_read_with_its_selection_and_images(tmp_path):
    datasets = pytest.importorskip("datasets")
    image = pytest.importorskip("PIL.Image")
    table = datasets.Dataset.from_pandas(FRAME.assign(y=Y)).shuffle(seed=0, keep_in_memory=True)
    task = task_from_data(tmp_path, table.select(range(9)), target="y")
    rows = table[:9]
    same = np.array([rows[name] for name in "uvw"]).T, rows["y"]
    assert task.identity() == task_from_data(tmp_path, same).identity()

    pictures = [image.fromarray(np.moveaxis(pixels, 0, -1)) for pixels in IMAGES]
    data = datasets.Dataset.from_dict({"image": pictures, "label": Y}).class_encode_column("label")
    assert (
        task_from_data(tmp_path, data).identity()
        == task_from_data(tmp_path, (IMAGES, Y)).identity()
    )
    text = datasets.Dataset.from_dict({"sentence": ["a b", "c"], "label": [0, 1]})
    assert everything(task_from_data(tmp_path, text)) == [("a b", "0"), ("c", "1")]


@pytest.mark.parametrize(
    "classes", [["setosa", "versicolor", "virginica"], [-1, 1, 10], [2, 9, 10]]
)
def test_classes_are_numbered_as_numpy_sorts_them(classes, tmp_path, task_of):
    task = task_from_data(tmp_path, (X, np.array(classes)[Y]))
    examples = task.training_set(0, len(Y))
    texts = [target for _, target in task.as_text(examples)]
    assert texts == [str(classes[number]) for number in examples.targets[:, 0]]
    of_file = task_of(FRAME.assign(label=np.array(classes)[Y]).to_csv(index=False))
    assert (task.identity() == of_file.identity()) == (classes == [2, 9, 10])
