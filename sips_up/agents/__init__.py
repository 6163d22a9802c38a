"""Agent models: the distribution of an agent's next action for each goal, and sampling from it.

    model                 `AgentModel`, the interface of a policy
    planning_cache        the caches that models share, and the `Situation` in which an agent chooses
    replanning            `Kind`, the short-sighted policy of the SIPS paper
    features              relaxed-plan features of each action, for every goal
    relaxed_plan_policy   `FarSightedKind`, a softmax of those features
    boltzmann             the policy that knows every cost to go; at temperature 0, the optimal agent
    mixture               `Agent`: a mixture of policies, with slips, pauses and goal changes
    prediction            the predictions of all of an agent's policies at once
    sampling              sampling the steps of a batch of agents
    effective_goals       the goals that an agent may pursue, including confused variants
    goal_variants         unlisted goals, made by exchanging objects
    schema                the keys of agent files
    presets               agents by name, and in files
    settings              the simple agents, and keyword overrides

A model of your own defines `action_probabilities`, and follows these rules:

- It holds only settings, since it is called for any state in any order.
- `situation.goals` may include generated goals, so it must not rely on their indices. A goal with a disjunction or a
  comparison requires a derived fact, numbered from `len(task.facts)`, which `facts` and `next_facts` do not list.
- A stochastic action is listed once for each outcome. Their weights are added, and the outcome is random.
- If it commits to plans of several steps, it also overrides `predict` and `draw_plans`, which must describe one
  distribution. `replanning` is the example.

Given alone, a model becomes `Agent(kinds=(model,))`, which slips and may change its goal.
"""

from sips_up.agents.boltzmann import Boltzmann
from sips_up.agents.mixture import Agent, Confusion, Disposition, Report, WorldSense
from sips_up.agents.model import AgentModel
from sips_up.agents.planning_cache import Situation
from sips_up.agents.relaxed_plan_policy import FarSightedKind, Leanings
from sips_up.agents.replanning import Kind

__all__ = [
    "Agent",
    "AgentModel",
    "Boltzmann",
    "Confusion",
    "Disposition",
    "FarSightedKind",
    "Kind",
    "Leanings",
    "Report",
    "Situation",
    "WorldSense",
]
