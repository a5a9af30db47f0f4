"""How much of a dataset the depth-0 model can fit, whatever the training recipe.

Each target position has weights of its own, and fits when some weights put the right token's score
above every other token's in every example. That is a system of linear inequalities.
"""

import bisect
import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg, optimize, sparse, stats

from memlab.analysis.survival import Floats

Integers = NDArray[np.int64]


def linear_ceiling(inputs: ArrayLike, targets: ArrayLike, vocabulary: int) -> int:
    """Returns how many of the first examples one linear layer on one-hot inputs can fit.

    Args:
        inputs: Tokens, of shape [examples, input length].
        targets: Tokens, of shape [examples, target length]. A tie for the best score is wrong.
        vocabulary: The number of distinct tokens.

    Raises:
        RuntimeError: If the linear programme cannot decide.
    """
    tokens, labels = _checked(inputs, vocabulary), _checked(targets, vocabulary)
    if len(tokens) != len(labels):
        raise ValueError("inputs and targets must have one row per example")

    def fits(position: int, exact: bool, size: int) -> bool:
        """Says whether the first `size` examples fit at a position. Only `exact` proves a no."""
        margins = _margins(tokens[:size], labels[:size, position])
        if not margins.shape[0]:
            return True
        leads = _descend(margins)
        if _separated(leads) or not exact:
            return _separated(leads)
        # The rows that descent could not satisfy usually conflict already, and solve much faster.
        return _solves(margins[leads <= 1]) and _solves(margins)

    # Descent finds weights far faster than the programme does, but cannot show that there are none.
    # So it locates the tightest position, and as a rule one programme confirms the next size fails.
    known_to_fit = []
    least = len(tokens)
    for position in range(labels.shape[1]):
        quickly = functools.partial(fits, position, False)
        if least == len(tokens) or not quickly(least):
            least = _longest(quickly, 0, least)
        known_to_fit.append(least)
    ceiling = len(tokens)
    for position in sorted(range(len(known_to_fit)), key=known_to_fit.__getitem__):
        ceiling = _longest(functools.partial(fits, position, True), known_to_fit[position], ceiling)
    return ceiling


def is_separable(points: ArrayLike, sides: ArrayLike) -> bool:
    """Says whether a hyperplane separates the points whose `sides` are true from the others."""
    with_bias = np.pad(np.asarray(points, float), [(0, 0), (0, 1)], constant_values=1)
    return _solves(sparse.csr_array(np.where(np.reshape(sides, (-1, 1)), with_bias, -with_bias)))


def cover_share(size: ArrayLike, weights: int) -> Floats:
    """Returns the share of the labellings of `size` points that a linear unit fits (Cover, 1965).

    The points are in general position, and a bias counts among the `weights`.
    """
    return stats.binom.cdf(weights - 1, np.subtract(size, 1), 0.5)


def _checked(array: ArrayLike, vocabulary: int) -> Integers:
    """Returns a table of tokens as 64-bit integers, or raises ValueError if it is none."""
    tokens = np.asarray(array)
    if tokens.ndim != 2 or not np.issubdtype(tokens.dtype, np.integer):
        raise ValueError("inputs and targets must be integer arrays of shape [examples, length]")
    if np.any((tokens < 0) | (tokens >= vocabulary)):
        raise ValueError(f"tokens must be from 0 to {vocabulary - 1}")
    return tokens.astype(np.int64)


def _longest(fits: Callable[[int], bool], low: int, limit: int) -> int:
    """Returns the largest size up to `limit` that fits, by exponential search from `low` on."""
    step = 1
    while low < limit:
        size = min(low + step, limit)
        if not fits(size):
            return low + bisect.bisect(range(low + 1, size), False, key=lambda n: not fits(n))
        low = size
        step *= 2
    return limit


def _margins(tokens: Integers, labels: Integers) -> sparse.csr_array:
    """Returns the map from weights to the right token's lead: a row per example and wrong token.

    The bias can stand in for one input token at each position, one target's scores can be held at
    0, and a target that never occurs can be scored below all others. None of these needs weights.
    """
    classes, right = np.unique(labels, return_inverse=True)
    one_hot = [sparse.csr_array(column[:, None] == np.unique(column)[1:]) for column in tokens.T]
    features = sparse.hstack([*one_hot, sparse.csr_array(np.ones((len(tokens), 1)))], format="csr")
    example, wrong = np.nonzero(right[:, None] != np.arange(classes.size))
    entries = features[example].tocoo()
    width = features.shape[1]

    def scores(target: Integers) -> sparse.csr_array:
        """Returns the map from weights to each row's score for the token in `target`."""
        places = entries.row, target[entries.row] * width + entries.col
        return sparse.csr_array((entries.data, places), shape=(example.size, classes.size * width))

    return (scores(right[example]) - scores(wrong))[:, width:]


def _separated(leads: Floats) -> bool:
    """Says whether all leads are positive beyond rounding. Both solvers aim for leads of 1."""
    return bool(leads.min() > 0.5)


def _descend(margins: sparse.csr_array) -> Floats:
    """Minimizes the squared hinge loss by L-BFGS and Newton's method, and returns the leads.

    Positive leads prove that the examples can be fitted. Any others prove nothing.
    """
    transposed = margins.T.tocsr()

    def loss(weights: Floats) -> tuple[float, Floats]:
        """Returns the squared hinge loss and its gradient."""
        shortfall = np.maximum(1 - margins @ weights, 0)
        return shortfall @ shortfall, -2 * (transposed @ shortfall)

    start = np.zeros(margins.shape[1])
    weights = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 300}
    ).x
    # Near the ceiling the problem is so ill-conditioned that only Newton's method finishes.
    for _ in range(200):
        leads = margins @ weights
        value, gradient = loss(weights)
        if _separated(leads) or abs(gradient).max() < 1e-8:
            break
        short = margins[leads < 1]
        hessian = 2 * (short.T @ short).toarray() + 1e-9 * np.eye(weights.size)
        step = linalg.cho_solve(linalg.cho_factor(hessian, check_finite=False), gradient)
        weights = min((weights - step * 0.7**k for k in range(30)), key=lambda w: loss(w)[0])
        if loss(weights)[0] >= value:
            break
    return margins @ weights


def _solves(margins: sparse.csr_array) -> bool:
    """Says whether some weights give every row a positive lead, by linear programming.

    It solves the dual of minimizing the hinge loss. That loss is 0 if such weights exist and at
    least 1 if not, so any other result is the solver's fault.
    """
    rows, columns = margins.shape
    result = optimize.linprog(
        -np.ones(rows), A_eq=margins.T, b_eq=np.zeros(columns), bounds=(0, 1), method="highs-ipm"
    )
    if result.status == 0:
        if _separated(margins @ -result.eqlin.marginals):
            return True
        if -result.fun > 0.999:
            return False
    raise RuntimeError(f"the linear programme gave no clear answer: {result.message}")
