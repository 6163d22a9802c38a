"""Agents as probabilistic programs: Python functions that sample and condition, and inference in them.

A model takes no arguments, and is run many times. It must draw only through `sample`, `flip` and
`choice`, state evidence only through `condition`, `observe` and `factor`, and have no side
effects. It may return lists, dicts, arrays or dataclasses. Outside `infer`, `sample` is an
unseeded draw.

Every distribution has `prob`, `log_prob` and `sample`. Numeric ones and `Bernoulli` score an array
as independent observations, which is much faster than a loop. `Categorical`, `Bernoulli` and the
results of `infer` are `Table`s, which also have `items`, `support`, `mode`, `expectation`, `std`,
`marginal` and `plot`. `Scipy` wraps any other distribution, without gradients.

`infer(model, method, **options)` has four methods:

    "enumerate"   exact, for finite choices         max_executions=None
    "rejection"   when the evidence is not rare     samples=1000, max_log_weight=0
    "mh"          for any model                     samples=5000, burn_in=1000, thin=1
    "hmc"         for correlated continuous choices samples=1000, burn_in=300, steps=8

- Enumeration sets `log_evidence`. With `max_executions` it normalises over the executions that are
  most probable under the prior, and `unexplored` is the prior probability of the rest. Each execution
  calls the model again, so `memoise` any expensive work that comes before a choice.
- The samplers take `seed`, and set `draws` and `acceptance`. MH and HMC also set
  `effective_samples`, and warn when it is under 25. A nested sampler uses the same seed at each
  call, so its error does not average out over the outer draws.
- HMC's gradients pass through nested enumeration. Compute with operators and `autograd.numpy`, not
  `math`. It is interpreted, and suits tens of choices or a few arrays.

`fit` learns the `param`s that maximise the likelihood, and `maximise` those that maximise the expected
reward. With few `samples`, `fit` is biased if the model has choices.

    ```python
    from sips_up.agent_models import choice, infer, maximise, param


    def choose_arm():
        return choice(range(10), logits=param("logits", [0] * 10))


    learned = maximise(lambda: 5 * (choose_arm() in (3, 7)), steps=60, step_size=0.3)
    print(infer(choose_arm, params=learned.params))  # nearly all on arms 3 and 7
    ```

To infer an agent's goal or utility, build a `SoftmaxAgent` inside a model and observe its actions. Here
the goal and the rationality are inferred together, in a PDDL task:

    ```python
    from sips_up import pddl
    from sips_up.agent_models import SoftmaxAgent, observe
    from sips_up.loading import load_task
    from sips_up.mdp.from_task import from_task

    task = load_task(*pddl.problem_files("doors-keys-gems", "two-doors"))
    task_mdps = {name: from_task(task, goal) for goal, name in enumerate(task.goal_names)}
    observed_actions = ["(move c5-1 c6-1)", "(move c6-1 c7-1)", "(pickup key2 c7-1)"]


    def sample_goal():
        goal, rationality = choice(list(task_mdps)), choice([0.5, 2])
        agent = SoftmaxAgent.from_mdp(task_mdps[goal].mdp, rationality, future="optimal")
        for step, (state, action, _) in enumerate(task_mdps[goal].steps(observed_actions)):
            observe(agent.act(state, horizon=30 - step), action)
        return goal


    print(infer(sample_goal))  # yellow or blue: the red gem needs no key
    ```

`examples` has more models. Start from its `recursive_agent` for another agent model, such as
one that discounts hyperbolically.

An invalid model raises `InputError`: `ImpossibleError` if its conditions never held, and
`DomainError` for a number out of range. These are the limits:

    executions enumerated                1,000,000   unless `max_executions` is given
    choices in one of them               1,000       likewise
    attempts to meet the conditions      100,000     unless `max_attempts` is given
    depth of recursion                   200,000
    pairs of state and step in a plan    1,000,000   beyond that, use `sips_up.mdp`

Densities come from SciPy and gradients from autograd. The inference loops are our own, since Pyro
and NumPyro are large installs made for array operations, whereas agent models are thousands of tiny
nested inferences over Python values. FlipPy 0.1.5 has no gradients.

`program` has the statements and their handlers, `distributions` the distributions, `inference` the four methods,
`learning` has `fit` and `maximise`, and `agents` has `SoftmaxAgent`. They use `arithmetic` (traced numbers), `keys`
(hashing), `stack` (deep recursion) and `errors`.
"""

from sips_up.agent_models.agents import SoftmaxAgent
from sips_up.agent_models.distributions.distribution import Distribution
from sips_up.agent_models.distributions.families import (
    Beta,
    Binomial,
    Dirichlet,
    Exponential,
    Gamma,
    MultivariateNormal,
    Normal,
    Poisson,
    Scipy,
    StudentT,
    Uniform,
)
from sips_up.agent_models.distributions.tables import Bernoulli, Categorical, Marginal, Table
from sips_up.agent_models.errors import DomainError, ImpossibleError
from sips_up.agent_models.inference.dispatch import infer
from sips_up.agent_models.inference.memo import memoise
from sips_up.agent_models.learning import Learned, fit, maximise
from sips_up.agent_models.program import choice, condition, factor, flip, observe, param, sample

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "DomainError",
    "Exponential",
    "Gamma",
    "ImpossibleError",
    "Learned",
    "Marginal",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "Scipy",
    "SoftmaxAgent",
    "StudentT",
    "Table",
    "Uniform",
    "choice",
    "condition",
    "factor",
    "fit",
    "flip",
    "infer",
    "maximise",
    "memoise",
    "observe",
    "param",
    "sample",
]
