"""Episodes for the plot tests, and a reader of rendered pixel colours."""

from functools import cache

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex

from sips_up import pddl
from sips_up.loading import find_true_goal_index, load_task, read_case, read_observations
from sips_up.recognition.result import Result


def create_random_result(task, observations, goal=None):
    """Return a result for `observations` with random posteriors, and with `goal` as the true goal."""
    posteriors = np.random.default_rng(0).dirichlet(np.ones(len(task.goal_names)), len(observations) + 1)
    return Result(task.goal_names, posteriors, "guess", observations=observations, true_goal=goal)


def load_scene(path):
    """Return the task of the case at `path`, and a result with random posteriors for its observations."""
    case = read_case(path)
    task = load_task(case.domain, case.problem, case.goals)
    texts = [observation.text for observation in read_observations(task, case.observations)]
    return task, create_random_result(task, texts, find_true_goal_index(task, case))


@cache
def load_bundled_scene(domain, case):
    return load_scene(pddl.case_folder(domain, case))


def create_colour_reader(ax):
    """Return a function that maps a point in the data units of `ax` to the hex colour rendered there."""
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]

    def read_colour(x, y):
        column, row = ax.transData.transform((x, y)).astype(int)
        return to_hex(pixels[row, column] / 255).upper()

    return read_colour
