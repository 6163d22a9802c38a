from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sips_up import load_task, pddl, recognize
from sips_up.errors import InputError
from sips_up.plots import animation
from sips_up.plots.storyboard import select_key_steps, storyboard
from sips_up.plots.style import new_figure
from tests.plots.scenes import create_random_result, load_bundled_scene


def test_frames_are_drawn_above_one_panel_per_method():
    task, result = load_bundled_scene("doors-keys-gems", "backtracking")
    other_result = replace(result, method="$_$", posteriors=result.posteriors[::-1])
    figure = storyboard(task, [result, other_result], steps=[11, -1, 0])
    figure.draw_without_rendering()
    *frames, first_panel, second_panel = figure.axes
    assert [ax.get_title() for ax in frames] == ["Start", "Step 11", "Step 31"]
    captions = [ax.texts[-1].get_text() for ax in frames]
    assert captions == ["", result.observations[10], result.observations[30]]
    assert frames[0].bbox.y0 > first_panel.bbox.y1 > first_panel.bbox.y0 > second_panel.bbox.y1
    for ax, expected in ((first_panel, result), (second_panel, other_result)):
        assert ax.get_ylabel() == expected.method
        assert np.array_equal(ax.lines[2].get_ydata(), expected.posteriors[:, 2])


def test_a_goal_has_one_colour_in_all_panels():
    task, result = load_bundled_scene("intrusion-detection", "direct")
    posteriors = np.eye(20)
    results = [replace(result, posteriors=posteriors[[goal] * 16]) for goal in (10, 19)]
    panels = storyboard(task, results, steps=1).axes[1:]
    top_goal_colours = [[line.get_color() for line in ax.lines[:7] if line.get_ydata()[0] == 1] for ax in panels]
    assert len(top_goal_colours[0]) == len(top_goal_colours[1]) == 1
    assert top_goal_colours[0] != top_goal_colours[1]


def test_storyboards_can_be_drawn_in_subfigures():
    figure = new_figure(10, 8)
    for subfigure, domain in zip(figure.subfigures(2), ["taxi", "block-words"], strict=True):
        assert storyboard(*load_bundled_scene(domain, "direct"), steps=2, figure=subfigure) is figure
    figure.draw_without_rendering()
    assert [ax.bbox.y0 > figure.bbox.height / 2 for ax in figure.axes] == [True] * 3 + [False] * 3


@given(st.integers(1, 40), st.integers(1, 10))
def test_chosen_steps_are_distinct_and_end_with_the_last(step_count, frame_count):
    selected_steps = select_key_steps(np.random.default_rng(step_count).dirichlet([1, 1], step_count), frame_count)
    assert selected_steps == sorted(set(selected_steps))
    assert (len(selected_steps), selected_steps[-1]) == (min(step_count, frame_count), step_count - 1)


def test_the_step_at_which_the_posterior_peaks_is_selected():
    probabilities = np.interp(range(41), [0, 13, 40], [0.5, 1, 0])
    assert select_key_steps(np.column_stack([probabilities, 1 - probabilities]), 3) == [0, 13, 40]


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({}, {"steps": [15]}, "no step 15; the last is 14"),
        ({}, {"steps": []}, "at least one frame"),
        ({}, {"steps": 1000}, "at most 24 frames"),
        ({}, {"renderer": "cab"}, "unknown renderer 'cab'; choose from taxi"),
        ({"goals": ("a", "b", "c")}, {}, "other goals"),
        ({"observations": []}, {}, "does not list its observations"),
        ({"observations": ["(--)"] * 14}, {}, "different observations"),
    ],
)
def test_invalid_results_and_options_are_rejected(overrides, options, message):
    task, result = load_bundled_scene("taxi", "direct")
    with pytest.raises(InputError, match=message):
        storyboard(task, [result, replace(result, **overrides)], **options)


@pytest.mark.parametrize(("step_count", "frame_count"), [(0, 1), (2, 3), (9, 4)])
def test_a_gif_has_a_frame_for_each_step_up_to_a_limit(tmp_path, monkeypatch, step_count, frame_count):
    monkeypatch.setattr(animation, "MAX_FRAMES", 4)
    task, result = load_bundled_scene("block-words", "direct")
    animation.animate(task, create_random_result(task, result.observations[:step_count]), tmp_path / "a.gif", fps=5)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == frame_count
        durations, coloured_pixel_counts = [], []
        for frame in range(frame_count):
            gif.seek(frame)
            durations.append(gif.info["duration"])
            panel = np.asarray(gif.convert("RGB"))[:, gif.width // 2 :]
            coloured_pixel_counts.append((np.ptp(panel, axis=2) > 80).sum())
    assert durations == [200] * (frame_count - 1) + [2000]
    assert coloured_pixel_counts == sorted(coloured_pixel_counts)
    assert frame_count == 1 or coloured_pixel_counts[-1] > 2 * coloured_pixel_counts[0]  # more of each line is revealed


def test_an_ambiguous_step_is_labelled_with_the_action_implied_by_later_steps():
    task = load_task(*pddl.problem_files("kitchen", "breakfast"))
    ambiguous_observation = "(:any 0.8 (walk person counter sink) 0.2 (walk person counter fridge))"
    result = recognize(task, [ambiguous_observation, "(take person egg fridge)"])
    frame = storyboard(task, result, steps=[1]).axes[0]
    assert frame.texts[-1].get_text() == "(walk person counter fridge)?"
