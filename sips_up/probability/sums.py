"""Array sums for kernels. NumPy's need a view, which costs more to create than the sum itself."""

from sips_up.compilation.decorators import compile_inline
from sips_up.probability.weights import Floats


@compile_inline
def sum_row(weights: Floats, row: int) -> float:
    """Return `weights[row].sum()` for a three-dimensional `weights`."""
    total = 0.0
    for column in range(weights.shape[1]):
        for layer in range(weights.shape[2]):
            total += weights[row, column, layer]
    return total
