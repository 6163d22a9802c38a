"""Section 2: each method's posteriors along a plan that backtracks and a plan that fails."""

from collections.abc import Sequence

from sips_up.evaluation.metrics import compute_scores
from sips_up.experiments.paper.episodes import HANDCRAFTED, Episode
from sips_up.experiments.paper.report import ReportFigure, Section, format_fraction, join_items
from sips_up.experiments.paper.trials import MethodSetup, ResultCache, create_study_setup
from sips_up.planning.trace import replay_observations
from sips_up.plots.storyboard import storyboard
from sips_up.recognition.result import Result
from sips_up.simulation.simulator import simulate

_DESCRIPTION = (
    "Two of the scripted maze plans, chosen before any method is run: of those that succeed, the "
    "one that takes the most steps beyond a shortest plan; and the longest of those that "
    "fail. sips-paper has the settings of Table 1, with no rejuvenation to bring back a lost goal."
)


def build_section(episodes: Sequence[Episode], seed: int, result_cache: ResultCache) -> Section:
    """Return the report section that plots each method's posteriors along up to two of the handcrafted `episodes`.

    `select_episodes` chooses them. `result_cache` stores the results of prp, which is slow.
    """
    section, rows = Section("Qualitative results", _DESCRIPTION), []
    for plan_type, episode in select_episodes(
        [episode for episode in episodes if episode.split == HANDCRAFTED]
    ).items():
        results = [create_study_setup(method).run_episode(episode, seed) for method in ("sips", "sips-paper")]
        results += result_cache.get_or_compute_results(f"prp-{plan_type}", MethodSetup("prp"), [episode]) or []
        results.append(MethodSetup("birl").run_episode(episode, seed))
        caption = f"The {plan_type} plan: {len(episode.observations)} steps, in cases/{episode.name}."
        figure = storyboard(episode.task, results, true_goal=episode.goal)
        section.exhibits.append(ReportFigure(f"storyboard-{plan_type}", caption, figure))
        section.findings.append(
            f"On the {plan_type} plan, the true goal's mean and last probability, and the steps at "
            f"which it leads alone: {join_items(map(_format_summary, results))}."
        )
        rows += [
            {"plan": plan_type, "case": episode.name, "method": result.method, "step": step}
            | {"goal": goal, "true": index == episode.goal, "probability": posterior[index]}
            for result in results
            for step, posterior in enumerate(result.posteriors)
            for index, goal in enumerate(result.goals)
        ]
    if rows:
        section.tables["storyboards"] = rows
    else:
        section.findings.append("This run has no scripted maze plans to draw.")
    return section


def select_episodes(episodes: Sequence[Episode]) -> dict[str, Episode]:
    """Return up to two of `episodes`, under the keys "backtracking" and "failed"; a key is absent if none qualifies.

    The first reaches its goal with the most steps beyond an optimal plan. The second is the longest that does not reach
    it.
    """
    selected = {}
    if successful := [episode for episode in episodes if _reaches_goal(episode)]:
        selected["backtracking"] = max(successful, key=_count_extra_steps)
    if failed := [episode for episode in episodes if not _reaches_goal(episode)]:
        selected["failed"] = max(failed, key=lambda episode: len(episode.observations))
    return selected


def _reaches_goal(episode: Episode) -> bool:
    """Return whether the positive facts of the true goal hold at the end of `episode`."""
    task = episode.task
    goal_facts = task.goals[task.goal_ids[episode.goal]].positive
    return replay_observations(task, episode.observations)[-1].issuperset(goal_facts)


def _count_extra_steps(episode: Episode) -> int:
    """Return the length of `episode` minus that of an optimal plan for its goal."""
    optimal_plan = simulate(episode.task, "optimal", goal=episode.goal).actions
    return len(episode.observations) - len(optimal_plan)


def _format_summary(result: Result) -> str:
    """Return the true goal's mean and final probability in `result`, and how often it alone ranks first, as text."""
    step_scores = compute_scores(result, range(1, len(result.posteriors)))
    return (
        f"{result.method} {format_fraction(step_scores.p.mean())}, {format_fraction(step_scores.p[-1])}, "
        f"{step_scores.strict.sum():.0f} of {len(step_scores.p)}"
    )
