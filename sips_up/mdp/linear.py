"""The sparse linear solver for policy evaluation and state occupancy."""

import numpy as np
from scipy import sparse
lazy from scipy.sparse.linalg import gmres, spsolve  # a slow import that few problems need

from sips_up.probability.weights import Floats

_MAX_DIRECT_SOLVE_STATES = 3000  # up to this size, LU factorisation is cheap for any graph


def solve_fixed_point(matrix: sparse.sparray, sources: Floats) -> Floats:
    """Return the vector x with `x = sources + matrix @ x`.

    LU factors have severe fill-in on well-connected graphs, such as most PDDL state spaces. GMRES converges quickly on
    those graphs, so a large system tries it first.
    """
    system = sparse.eye_array(len(sources), format="csr") - matrix
    if len(sources) > _MAX_DIRECT_SOLVE_STATES:
        solution, exit_code = gmres(system, sources, rtol=1e-11, restart=30, maxiter=15)
        if not exit_code:
            return solution
    return np.atleast_1d(spsolve(system, sources))
