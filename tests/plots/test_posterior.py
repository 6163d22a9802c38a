import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sips_up.errors import InputError
from sips_up.planning.tasks.labels import parse_goal_atoms
from sips_up.plots.labels import format_legend_labels
from sips_up.plots.posterior import plot_posterior
from sips_up.plots.style import COLOURS, new_figure


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_goal_posterior_is_a_line_on_the_given_axes():
    posteriors = np.random.default_rng(0).dirichlet(np.ones(3), 6)
    ax = new_figure(4, 3).add_subplot()
    assert plot_posterior(posteriors, ["(a)", "(b)", "(c)"], ax, true_goal=1) is ax
    assert np.array_equal([line.get_ydata() for line in ax.lines], posteriors.T)
    assert get_legend_texts(ax) == ["(a)", "(b) (true)", "(c)"]


@pytest.mark.parametrize(
    ("goal_count", "step_count", "remainder_label"),
    [(20, 30, "13 other goals"), (1000, 2000, "highest of 993 other goals")],
)
def test_legend_of_many_goals_lists_the_most_probable_and_the_true_goal(goal_count, step_count, remainder_label):
    posteriors = np.full((step_count, goal_count), 1 / goal_count)
    posteriors[5] = np.eye(goal_count)[17]
    posteriors[:, 12] = 0
    ax = plot_posterior(posteriors, [f"(g{goal})" for goal in range(goal_count)], true_goal=12)
    assert get_legend_texts(ax)[-3:] == ["(g12) (true)", "(g17)", remainder_label]
    assert len({(line.get_color(), line.get_marker()) for line in ax.lines[:7]}) == 7


def test_goal_text_is_not_interpreted_as_markup():
    goals = ["_hidden", r"$\nosuch{$ <b>", "=1+1"]
    ax = plot_posterior([[0.2, 0.3, 0.5]], goals)
    assert ax.figure._repr_png_().startswith(b"\x89PNG")  # parsing the second goal as TeX would raise
    assert get_legend_texts(ax) == goals


def test_duplicate_requested_colours_are_replaced():
    ax = plot_posterior([[0.2, 0.3, 0.5]], "abc", colours=[None, COLOURS[0], COLOURS[0]])
    assert [line.get_color() for line in ax.lines] == [COLOURS[1], COLOURS[0], COLOURS[2]]


@pytest.mark.parametrize(("posteriors", "goal"), [([0.5, 0.5], None), ([[1.0]], None), ([[1, 0]], 2)])
def test_an_invalid_shape_or_true_goal_is_rejected(posteriors, goal):
    with pytest.raises(InputError):
        plot_posterior(posteriors, ["a", "b"], true_goal=goal)


@pytest.mark.parametrize("goal", ["(not (a))", "(or (a) (b))", "(and (a) (not (b)))", "words", ""])
def test_only_a_conjunction_is_shortened_to_its_atoms(goal):
    assert parse_goal_atoms(goal) is None
    assert format_legend_labels([goal], [0]) == [goal]


def test_long_goals_are_labelled_by_their_distinguishing_atoms():
    common_atoms = " ".join(f"(visited room{n})" for n in range(30))
    assert format_legend_labels([f"(and {common_atoms} (at {location}))" for location in "ab"], [0, 1]) == [
        "… at a",
        "… at b",
    ]


@given(st.lists(st.text("ab", min_size=1), min_size=2, max_size=7, unique=True), st.integers(0, 40))
def test_labels_are_short_and_distinct(names, padding):
    goals = [f"(or {'(p) ' * padding}({name}){' (q)' * padding})" for name in names]
    labels = format_legend_labels(goals, range(len(goals)))
    assert len(set(labels)) == len(goals)
    assert all(len(label) <= 69 and label.count("\n") <= 1 for label in labels)
