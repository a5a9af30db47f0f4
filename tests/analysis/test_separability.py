import itertools
import math

import numpy as np
import pytest
from scipy import optimize

from memlab.analysis import separability
from memlab.analysis.separability import linear_ceiling

SQUARE = [[0, 0], [0, 1], [1, 0], [1, 1]]
XOR = [[0], [1], [1], [0]]


@pytest.fixture(params=["with descent", "programmes only"])
def either_route(request, monkeypatch):
    if request.param == "programmes only":
        monkeypatch.setattr(separability, "_descend", lambda margins: np.zeros(margins.shape[0]))


def reference(inputs, targets, vocabulary):
    """The whole layer as one dense feasibility problem, for every prefix in turn."""
    eye, outputs = np.eye(vocabulary), np.eye(targets.shape[1])
    rows = []
    for count, (tokens, labels) in enumerate(zip(inputs, targets, strict=True)):
        features = np.append(eye[tokens], 1)
        for (position, right), wrong in itertools.product(enumerate(labels), range(vocabulary)):
            if wrong != right:
                rows.append(np.kron(outputs[position], np.kron(eye[wrong] - eye[right], features)))
        result = optimize.linprog(
            np.zeros(len(rows[0])), A_ub=rows, b_ub=-np.ones(len(rows)), bounds=(None, None)
        )
        assert result.status in (0, 2)
        if result.status == 2:
            return count
    return len(inputs)


def test_xor_fails_at_its_last_example(either_route):
    assert linear_ceiling(SQUARE, XOR, 2) == 3
    assert linear_ceiling(SQUARE, [[0], [0], [0], [1]], 2) == 4
    assert linear_ceiling(SQUARE, [[0, 0], [0, 1], [0, 1], [1, 0]], 2) == 3


def test_a_tie_is_wrong(either_route):
    assert linear_ceiling([[2], [2], [2], [0]], [[1], [1], [0], [0]], 3) == 2


def test_trivial_datasets():
    assert linear_ceiling(np.zeros((0, 2), int), np.zeros((0, 2), int), 2) == 0
    assert linear_ceiling(SQUARE, [[1]] * 4, 5) == 4


@pytest.mark.slow
def test_the_cube_agrees_with_enumerated_weights():
    cube = np.array(list(itertools.product([0, 1], repeat=3)))
    functions = {
        tuple((cube @ weights > bias + 0.5).tolist())
        for weights in itertools.product(range(-2, 3), repeat=3)
        for bias in range(-7, 7)
    }
    assert len(functions) == 104  # the threshold functions of three variables
    for labels in np.random.default_rng(0).integers(0, 2, (20, 8)):
        longest = max(np.cumprod(labels == function).sum() for function in functions)
        assert linear_ceiling(cube, labels[:, None], 2) == longest


def test_points_in_general_position_follow_covers_count():
    points = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])
    labellings = np.array(list(itertools.product([0, 1], repeat=5)))[:, :, None]
    fitted = sum(linear_ceiling(points, labels, 2) == 5 for labels in labellings)
    assert fitted == 2 * sum(math.comb(4, k) for k in range(4))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_mappings_agree_with_the_dense_programme(either_route, seed):
    rng = np.random.default_rng(seed)
    inputs, targets = rng.integers(0, 4, (60, 4)), rng.integers(0, 4, (60, 3))
    assert linear_ceiling(inputs, targets, 4) == reference(inputs, targets, 4) < 60


@pytest.mark.parametrize("fault", [{"status": 4}, {"status": 2}, {"fun": -0.3}, {"fun": 0.0}])
def test_solver_trouble_is_an_error(monkeypatch, fault):
    solve = optimize.linprog
    monkeypatch.setattr(
        optimize, "linprog", lambda *a, **k: optimize.OptimizeResult(solve(*a, **k) | fault)
    )
    with pytest.raises(RuntimeError, match="no clear answer"):
        linear_ceiling(SQUARE, XOR, 2)


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        (SQUARE, XOR[:3], "one row per example"),
        (SQUARE, [0, 1, 1, 0], "integer arrays"),
        (np.array(SQUARE, float), XOR, "integer arrays"),
        (SQUARE, [[0], [1], [2], [0]], "from 0 to 1"),
        (SQUARE, [[0], [1], [-1], [0]], "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(inputs, targets, message):
    with pytest.raises(ValueError, match=message):
        linear_ceiling(inputs, targets, 2)


@pytest.mark.slow
def test_the_papers_task_needs_few_programmes(monkeypatch):
    solve, answers = separability._solves, []
    monkeypatch.setattr(
        separability, "_solves", lambda margins: answers.append(solve(margins)) or answers[-1]
    )
    inputs, targets = np.random.default_rng(0).integers(0, 10, (2, 2000, 10))
    assert 300 < linear_ceiling(inputs, targets, 10) < 500
    assert False in answers
    assert len(answers) <= 3
