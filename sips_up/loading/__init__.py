"""Reading PDDL, goals, observations and cases into ground tasks.

parsing              from PDDL text to checked formulas, through tarski
compilers            from formulas to one lifted task, with PDDL's extensions compiled away
grounding            from the lifted task to ground facts, actions and axioms
goals                candidate goals: formulas, templates and subsets
observations         observed actions, states, failures, events and utterances
tables               priors, judgements, ratings and event logs
tasks                the entry points that run the stages above
cases, loaded_cases  benchmark cases, as files and as loaded tasks
sources, limits      named input text, and the limits on input
graphs               strongly connected components of dependency graphs
"""

from sips_up.loading.cases import Case, find_cases, find_true_goal_index, read_case
from sips_up.loading.observations.plans import read_observations, stream_observations
from sips_up.loading.sources import Source, read_source
from sips_up.loading.tables.judgements import read_judgements
from sips_up.loading.tables.priors import read_prior
from sips_up.loading.tasks import load_problem, load_task

__all__ = [
    "Case",
    "Source",
    "find_cases",
    "find_true_goal_index",
    "load_problem",
    "load_task",
    "read_case",
    "read_judgements",
    "read_observations",
    "read_prior",
    "read_source",
    "stream_observations",
]
