import pytest

from sips_up.agents.presets import AGENTS
from sips_up.fitting.parameters import get_fittable_parameters, get_parameter_range, replace_parameters


@pytest.mark.parametrize("agent", AGENTS.values(), ids=list(AGENTS))
def test_an_agent_accepts_values_near_both_ends_of_each_parameter_range(agent):
    for name in get_fittable_parameters(agent):
        low, high = get_parameter_range(name)
        for fraction in 0.01, 0.99:
            value = low + fraction * (high - low)
            assert get_fittable_parameters(replace_parameters(agent, [(name, value)]))[name] == value
