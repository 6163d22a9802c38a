import re
from importlib.metadata import EntryPoint

import pytest

from sips_up import pddl
from sips_up.errors import InputError
from sips_up.loading import Source, load_task, read_case, read_observations
from sips_up.pddl.mazes import Maze
from sips_up.plots import renderer
from sips_up.plots.episode import Episode
from sips_up.plots.renderer import Renderer, UnsuitedError, find_renderer, register_renderer
from sips_up.plots.renderers.blocks import BlocksRenderer
from sips_up.plots.renderers.facts import FactsRenderer
from sips_up.plots.renderers.maze import MazeRenderer
from sips_up.plots.renderers.taxi import TaxiRenderer
from sips_up.plots.shapes import AGENT_COLOUR, FLOOR_COLOUR, WALL_COLOUR, assign_colours
from sips_up.plots.storyboard import draw_step
from sips_up.plots.style import COLOURS
from tests.experiments.paper import layout
from tests.plots.scenes import create_colour_reader, create_random_result, load_bundled_scene, load_scene
from tests.reference import load_task_from_text

RED, YELLOW, BLUE = COLOURS[:3]
DOOR, BLOCK, HELD = "#A9744A", "#E9C893", "#D9CFF0"
RENDERER_BY_DOMAIN = {
    "doors-keys-gems": MazeRenderer,
    "taxi": TaxiRenderer,
    "block-words": BlocksRenderer,
    "intrusion-detection": FactsRenderer,
}


def create_maze_task(map_text):
    maze = Maze.from_text(map_text)
    return load_task(pddl.domain_file("doors-keys-gems"), Source(maze.problem(), "m"), maze.goals())


@pytest.mark.parametrize("domain", RENDERER_BY_DOMAIN)
def test_the_renderer_is_chosen_by_structure_whatever_the_names(domain):
    case = read_case(pddl.case_folder(domain, "direct"))
    keywords = {"define", "domain", "problem", "and", "not", "increase", "total-cost"}

    def obfuscate_source(source):
        def obfuscate_name(match):
            return match[0] if match[1] in keywords else f"{match[0][: -len(match[1])]}x{match[1][::-1]}"

        return Source(re.sub(r"(?:\(|:action )([a-z-]+)", obfuscate_name, source.text.replace(domain, "w")), "file")

    task = load_task(*map(obfuscate_source, case[1:4]))
    texts = [observation.text for observation in read_observations(task, obfuscate_source(case.observations))]
    assert type(Episode(task, create_random_result(task, texts)).renderer) is RENDERER_BY_DOMAIN[domain]


@pytest.mark.parametrize(
    "pattern",
    [f"paper/{domain}/suboptimal/*" for domain in RENDERER_BY_DOMAIN]
    + ["human/doors-keys-gems/*", "human/block-words/*"],
)
def test_the_public_data_is_drawn(shared_directory, pattern):
    task, result = load_scene(min((shared_directory / "data").glob(pattern)))
    assert type(Episode(task, result).renderer) is RENDERER_BY_DOMAIN[pattern.split("/")[1]]
    assert draw_step(task, result).patches


def test_a_maze_shows_walls_gems_doors_and_what_is_carried():
    episode = load_bundled_scene("doors-keys-gems", "backtracking")
    start_colour, end_colour = (create_colour_reader(draw_step(*episode, step)) for step in (0, -1))
    assert [start_colour(x + 0.2, 7) for x in (1, 4, 5, 9)] == [RED, WALL_COLOUR, YELLOW, BLUE]
    assert (start_colour(5, 0.85), start_colour(7.3, 5), start_colour(5.3, 5)) == (AGENT_COLOUR, DOOR, DOOR)
    assert (end_colour(9, 6.85), end_colour(5.3, 5)) == (AGENT_COLOUR, DOOR)
    assert end_colour(7.3, 5) != DOOR
    assert start_colour(3.2, 4) != FLOOR_COLOUR == end_colour(3.3, 4)  # the key has been picked up
    assert start_colour(1.08, -0.22) != BLUE == end_colour(1.08, -0.22)  # the inventory strip
    assert Episode(*episode).renderer.goal_colours == [RED, YELLOW, BLUE]


def test_a_door_that_no_key_opens_and_the_gem_behind_it_are_drawn():
    task = create_maze_task("r . @ D . b")
    read_colour = create_colour_reader(draw_step(task, create_random_result(task, [])))
    assert (read_colour(4.3, 1), read_colour(5, 1), read_colour(6.2, 1)) == (DOOR, FLOOR_COLOUR, BLUE)


def test_objects_are_coloured_by_number_or_by_colour_name():
    assert assign_colours(["gem10", "gem2", "gem1"]) == {"gem1": RED, "gem2": YELLOW, "gem10": BLUE}
    assert assign_colours(["a", "the-red-one"]) == {"a": YELLOW, "the-red-one": RED}


def test_a_street_map_shows_walls_between_cells_and_the_taxi():
    read_colour = create_colour_reader(draw_step(*load_bundled_scene("taxi", "direct"), 0))
    assert (read_colour(3.5, 5), read_colour(5, 2.5), read_colour(3, 2.85)) == (WALL_COLOUR, WALL_COLOUR, AGENT_COLOUR)
    assert read_colour(2.5, 5) != WALL_COLOUR


def test_cell_coordinates_are_inferred_from_move_directions():
    domain = """(define (domain d) (:predicates (in ?a) (way ?a ?b ?d))
      (:action go :parameters (?a ?b ?d) :precondition (and (in ?a) (way ?a ?b ?d))
        :effect (and (in ?b) (not (in ?a)))))"""

    def select_renderer(last_heading):
        problem = f"""(define (problem p) (:domain d) (:objects a b c north east west)
          (:init (in a) (way a b east) (way b c {last_heading})) (:goal (in c)))"""
        task = load_task(Source(domain, "d"), Source(problem, "p"), ["(in b)", "(in c)"])
        return find_renderer(task, [task.initial])

    assert select_renderer("north").grid.points == {"a": (0, 0), "b": (1, 0), "c": (1, 1)}
    assert type(select_renderer("west")) is FactsRenderer  # c would have the same coordinates as a


def test_blocks_are_drawn_in_towers_and_goals_are_labelled_as_words():
    episode = load_bundled_scene("block-words", "direct")
    assert Episode(*episode).renderer.goal_labels == ["stone", "store", "stale", "learn", "notes"]

    def measure_tower_heights(step):
        read_colour = create_colour_reader(draw_step(*episode, step))
        return [sum(read_colour(x * 1.15 - 0.4, y + 0.5) == BLOCK for y in range(5)) for x in range(5)]

    assert measure_tower_heights(0) == [2, 2, 1, 1, 2]
    assert measure_tower_heights(1) == [1, 2, 1, 1, 2]
    assert create_colour_reader(draw_step(*episode, 1))(-0.35, 5.7) == HELD
    assert measure_tower_heights(10)[:2] == [5, 2]


@pytest.mark.parametrize(
    ("domain", "state_observation"),
    [
        ("doors-keys-gems", "(:state (has key1))"),
        ("taxi", "(:seen (cab-on c1-1) (cab-on c2-2) (riding))"),
        ("block-words", "(:state (on a e) (on e a) (on o a) (held t) (held s))"),
    ],
)
def test_a_noisy_observation_of_an_impossible_state_is_drawn(domain, state_observation):
    task, _ = load_bundled_scene(domain, "direct")
    assert draw_step(task, create_random_result(task, [state_observation, "(--)"])).patches


def test_with_missing_steps_the_agent_is_at_its_last_observed_position():
    task, result = load_bundled_scene("doors-keys-gems", "backtracking")
    all_positions = Episode(task, result).renderer.agent_positions
    observed_positions = Episode(task, create_random_result(task, result.observations[2::3])).renderer.agent_positions
    assert observed_positions == all_positions[::3]


def test_with_missing_steps_blocks_fall_back_to_the_facts_renderer():
    task, result = load_bundled_scene("block-words", "direct")
    assert type(Episode(task, create_random_result(task, result.observations[1::3])).renderer) is FactsRenderer


class DotRenderer(Renderer):
    def __init__(self, task, states):
        super().__init__(task, states)
        if ("riding",) not in self.facts:
            raise UnsuitedError("nobody rides")

    def draw(self, ax, step):
        ax.plot([step], [len(self.atoms(step))])


@pytest.mark.parametrize("registration", ["call", "entry point"])
def test_a_custom_renderer_has_priority_where_it_is_applicable(monkeypatch, registration):
    monkeypatch.setattr(renderer, "_registered_renderers", {})
    if registration == "call":
        register_renderer("dot", DotRenderer)
    else:
        entry_point = EntryPoint("dot", f"{__name__}:DotRenderer", "sips_up.renderers")
        monkeypatch.setattr(renderer, "entry_points", lambda group: [entry_point] * (group == entry_point.group))
    assert list(draw_step(*load_bundled_scene("taxi", "direct"), 3).lines[0].get_xdata()) == [3]
    blocks_scene = load_bundled_scene("block-words", "direct")
    assert type(Episode(*blocks_scene).renderer) is BlocksRenderer
    with pytest.raises(InputError, match="the dot renderer cannot draw this task: nobody rides"):
        Episode(*blocks_scene, renderer="dot")


def test_frames_list_the_numbers_that_changed():
    episode = Episode(*load_bundled_scene("watering", "full-can"))
    changes = [text for _, text in episode.renderer._iterate_changes(8)]
    assert changes[:4] == ["in-can = 3", "watered marrows = 1", "+ at marrows", "− at lawn"]


def test_frames_follow_the_outcomes_that_later_steps_imply():
    domain = """(define (domain coin) (:predicates (heads) (tails) (paid))
      (:action toss :effect (probabilistic 0.9 (heads) 0.1 (tails)))
      (:action pay :precondition (tails) :effect (paid)))"""
    task = load_task_from_text(domain, "(define (problem p))", ["(paid)"])
    for observations, expected_outcome in [(["(toss)"], "heads"), (["(toss)", "(pay)"], "tails")]:
        assert Episode(task, create_random_result(task, observations)).renderer.atoms(1) == [(expected_outcome,)]


def test_a_maze_of_numbered_cells_is_drawn_as_a_maze():
    task = load_task_from_text(layout.DOMAIN, layout.MAZE, ["(has gem1)", "(has gem2)"])
    observations = [f"({step})" for step in layout.TO_GEM2.split(", ")]
    renderer = Episode(task, create_random_result(task, observations)).renderer
    (x, y), final_position = renderer.agent_positions[0], renderer.agent_positions[-1]
    assert isinstance(renderer, MazeRenderer) and final_position == (x + 1, y + 2)
    assert renderer._doors == ["4/2"] and None not in renderer.goal_colours
