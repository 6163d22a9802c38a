"""A task compiled to flat arrays.

state            the packed state
compiled_task    applicability, effects, derived facts and costs
numeric          numeric expressions
state_registry   the cache of visited states and their edges
monitors         the monitors of temporal goals
replay           execution of a plan from another state
"""

from sips_up.planning.world.state import unpack

__all__ = ["unpack"]
