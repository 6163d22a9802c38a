from collections import Counter

import pytest

from sips_up.errors import InputError
from sips_up.experiments.paper.episodes import DOMAINS, import_episodes, simulate_episodes
from sips_up.experiments.paper.storyboards import select_episodes
from sips_up.loading import find_cases, load_task, read_case, read_observations
from sips_up.planning.trace import replay_observations
from tests.experiments.paper.layout import MAZE, write_layout
from tests.reference import find_applicable_actions

PROBLEM = "problems/doors-keys-gems/doors-keys-gems_problem_0.pddl"
PLAN = "observations/optimal/doors-keys-gems/doors-keys-gems_problem_0_goal0.dat"


def test_the_storyboards_are_a_detour_and_a_failure(tmp_path):
    write_layout(tmp_path / "experiments")
    episodes = import_episodes(tmp_path, tmp_path / "cases", DOMAINS)
    selected = select_episodes([episode for episode in episodes if episode.split == "handcrafted"])
    assert {plan_type: episode.path.name for plan_type, episode in selected.items()} == {
        "backtracking": "problem_0_goal1_0",
        "failed": "problem_0_goal1_1",
    }


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        (PLAN, "; start\n\n(up)\n", r"goal0\.dat:3: "),
        (PLAN, "(left)\n(jump)\n", r"goal0\.dat:2: unknown action 'jump'"),
        (PLAN, "", "the trajectory is empty"),
        (PLAN.replace("goal0", "goal2"), "(left)\n", "names goal 2, but .* lists 2"),
        (PLAN.replace("_goal0", ""), "(left)\n", "expected a name like"),
        (PLAN.replace("problem_0", "problem_9"), "(left)\n", r"problem_9\.pddl: cannot be read"),
        (PROBLEM, MAZE.replace("floor 2 3", "floor 2 x"), r"pddl:6: unknown object 'x'"),
    ],
)
def test_invalid_data_raises_a_descriptive_error(tmp_path, file, text, message):
    (write_layout(tmp_path) / file).write_text(text)
    with pytest.raises(InputError, match=message):
        import_episodes(tmp_path, tmp_path / "cases", DOMAINS)


def test_the_imported_cases_are_the_public_ones(shared_directory, tmp_path):
    """The public copy has its mazes in standard PDDL, so they are compared by each state's applicable action count."""

    def count_applicable_actions(task, observations):
        return [len(find_applicable_actions(task, state)) for state in replay_observations(task, observations)]

    public_directory = shared_directory / "data" / "paper"
    episodes = import_episodes(shared_directory / "data" / "paper-original", tmp_path, DOMAINS)
    assert {public_directory / episode.name for episode in episodes} == set(find_cases([public_directory]))
    for episode in episodes:
        actual, expected = read_case(episode.path), read_case(public_directory / episode.name)
        if episode.domain != "doors-keys-gems":
            assert [source.text for source in actual[1:6]] == [source.text for source in expected[1:6]]
        elif episode.split == "handcrafted":
            task = load_task(*expected[1:4])
            observations = read_observations(task, expected.observations)
            assert count_applicable_actions(episode.task, episode.observations) == count_applicable_actions(
                task, observations
            )


def test_simulation_is_deterministic_and_optimal_trajectories_are_shortest(tmp_path):
    def simulate_mazes(seed):
        episodes = simulate_episodes(tmp_path, ["doors-keys-gems"], seed)
        return episodes, [[observation.text for observation in episode.observations] for episode in episodes]

    episodes, texts = simulate_mazes(0)
    assert simulate_mazes(0)[1] == texts != simulate_mazes(1)[1]
    assert Counter(episode.split for episode in episodes) == {"optimal": 13, "suboptimal": 26, "handcrafted": 3}
    optimal_lengths = {
        (episode.task, episode.goal): len(episode.observations) for episode in episodes if episode.split == "optimal"
    }
    extra_steps = [
        len(episode.observations) - optimal_lengths[episode.task, episode.goal]
        for episode in episodes
        if episode.split == "suboptimal" and "gem" in episode.observations[-1].text
    ]
    assert min(extra_steps) == 0 < max(extra_steps)
