"""The `infer` function, which validates its options and dispatches to an inference method."""

from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

from sips_up.agent_models.arithmetic import convert_to_array
from sips_up.agent_models.distributions.tables import Marginal
from sips_up.agent_models.inference.enumeration import enumerate_executions
from sips_up.agent_models.inference.hamiltonian import run_hamiltonian_monte_carlo
from sips_up.agent_models.inference.metropolis import run_metropolis_hastings
from sips_up.agent_models.inference.rejection import run_rejection_sampling
from sips_up.agent_models.program import DefaultHandler, Model
from sips_up.agent_models.stack import is_recursion_guarded, run_with_recursion_guard
from sips_up.errors import InputError, format_suggestion

_METHODS: dict[str, Callable[..., Marginal]] = {
    "enumerate": enumerate_executions,
    "rejection": run_rejection_sampling,
    "mh": run_metropolis_hastings,
    "hmc": run_hamiltonian_monte_carlo,
}
_OPTIONS = {name: list(signature(method).parameters)[1:] for name, method in _METHODS.items()}


def infer(
    model: Model, method: str = "enumerate", *, params: Mapping[str, Any] | None = None, **options: Any
) -> Marginal:
    """Return the distribution of the value of `model()`, given its conditions. Models may call this.

    `method` is 'enumerate', 'rejection', 'mh' or 'hmc'. `params` gives values to the model's
    `param`s. The samplers' seed is 0 unless given, so a nested call is deterministic.
    """
    if not callable(model):
        raise InputError("infer takes the model itself: write infer(model) or infer(lambda: f(x))")
    if method not in _METHODS:
        raise InputError(f"unknown method '{method}'; choose from {', '.join(_METHODS)}")
    for option in options:
        if option not in _OPTIONS[method]:
            valid_options = ", ".join(_OPTIONS[method])
            raise InputError(f"method '{method}' has no option '{option}'; it takes {valid_options}")
    if params is None:
        if not is_recursion_guarded.get():
            return run_with_recursion_guard(lambda: infer(model, method, **options))
        return _METHODS[method](model, **options) if options else _METHODS[method](model)

    def get_parameter(name: str, *_: Any) -> Any:
        """Return `params[name]`, ignoring the declared initial value and range. Raise `InputError` if it is absent."""
        if name not in params:
            raise InputError(f"params has no value for '{name}'{format_suggestion(name, params)}")
        return convert_to_array(params[name])

    return DefaultHandler(get_parameter).run_model(lambda: infer(model, method, **options))
