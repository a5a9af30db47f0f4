"""A second file of examples, to be learned after the first."""

import pytest

from memlab.errors import SettingError
from memlab.tasks.file import FileTask

OLD = "a\tone\nb\ttwo\nc\tthree\n"


@pytest.fixture
def task_of(tmp_path):
    def make(new, validation=None, **more):
        for key, text in {"path": OLD, "new_path": new, "validation_path": validation}.items():
            if text:
                (path := tmp_path / f"{key}.tsv").write_text("input\ttarget\n" + text)
                more[key] = str(path)
        return FileTask(**more)

    return make


def test_the_sets_share_a_vocabulary_and_no_example(task_of):
    task = task_of("d\tfour\nb\ttwo\ne\tone\n", validation="a\tone\nd\tfour\n")
    sets = task.training_set(0, task.total()), task.validation_set(), task.new_set()
    old, validation, new = (dict(task.as_text(examples)) for examples in sets)
    assert old == {"a": "one", "b": "two", "c": "three"}
    assert (validation, new) == ({"a": "one", "d": "four"}, {"d": "four", "e": "one"})
    left_out, shared = task.notes()
    assert "1 example left out" in left_out and "shares 1 of its 2 inputs" in shared


def test_no_new_example_is_held_out(task_of):
    task = task_of("".join(f"n{n}\tone\n" for n in range(20)), held_out=2)
    assert dict(task.as_text(task.validation_set())).keys() < {"a", "b", "c"}
    assert (task.total(), len(task.new_set().inputs)) == (1, 20)


def test_new_examples_name_other_trials_than_the_same_ones_held_out(task_of):
    assert task_of("d\tone\n").identity() != task_of(None, "d\tone\n").identity()


@pytest.mark.parametrize("drop", [False, True])
def test_an_edit_is_refused_with_the_count(task_of, drop):
    with pytest.raises(SettingError, match=r"task.new_path.*'a' .* an edit .* 2 such inputs"):
        task_of("d\tfour\na\ttwo\nc\tone\n", drop_clashes=drop)


def test_a_file_with_nothing_new_is_refused(task_of):
    with pytest.raises(SettingError, match="has all of its examples already"):
        task_of("a\tone\n")
