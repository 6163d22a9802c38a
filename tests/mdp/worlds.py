from functools import cache

from sips_up.loading import load_task
from sips_up.pddl import problem_files


@cache
def load_gems_task():
    return load_task(*problem_files("doors-keys-gems", "two-doors"))
