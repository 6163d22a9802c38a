"""The log-loss objective of the default agent's fit, with each episode weighted by its population."""

from collections.abc import Iterator, Sequence

import numpy as np

from sips_up.agents.mixture import Agent
from sips_up.errors import InputError
from sips_up.experiments.default_agent.populations import (
    POPULATIONS,
    PREFIX_POPULATION,
    Episode,
    compute_episode_weights,
)
from sips_up.fitting.feature_recording import FeatureRecording, record_features
from sips_up.fitting.feature_weights import LogLossObjective, LossTarget, build_goal_targets
from sips_up.probability.weights import Floats
from sips_up.recognition.sips import Sips

type RecordedEpisodes = Sequence[tuple[Episode, FeatureRecording]]


def record_episodes(episodes: Sequence[Episode], agent: Agent, seed: int) -> RecordedEpisodes:
    """Run `Sips` with `agent` on each of `episodes`, and pair the episode with the features of its steps.

    Episodes with an impossible action are omitted.
    """
    recorded = []
    for episode in episodes:
        observer = Sips(episode.task, agent=agent, complete=True, seed=seed)
        try:
            recorded.append((episode, record_features(observer, episode.observations)))
        except InputError:
            continue
    return recorded


def build_objective(recorded: RecordedEpisodes) -> LogLossObjective:
    """Return the log-loss objective for fitting an agent to the `recorded` (episode, features) pairs.

    Each population (data set) has its weight in `POPULATIONS`, which its domains share equally.
    """
    episodes = [episode for episode, _ in recorded]
    targets = map(_iterate_targets, episodes, compute_episode_weights(episodes), strict=True)
    return LogLossObjective([recording for _, recording in recorded], targets)


def compute_listed_goal_posteriors(recorded: RecordedEpisodes, agent: Agent) -> list[Floats]:
    """Return the posteriors of each `recorded` episode under `agent`, as [row, index into `task.goal_names`].

    Row 0 is the prior. Duplicate goals share their probability equally.
    """
    posteriors = []
    for (episode, _), rows in zip(recorded, build_objective(recorded).compute_posteriors(agent), strict=True):
        goal_ids = np.array(episode.task.goal_ids)
        posteriors.append(rows[:, goal_ids] / np.bincount(goal_ids)[goal_ids])
    return posteriors


def _iterate_targets(episode: Episode, episode_weight: float) -> Iterator[LossTarget]:
    """Yield the loss terms of `episode` as (posterior row, index into `task.goals`, weight).

    The target is the human judgements if there are any, or else the true goal. Weights are scaled by `episode_weight`
    and by the weight in `POPULATIONS`.
    """
    if episode.judgements:  # human judgements replace the true goal as the target
        steps, judgements = episode.judgements
        targets = [
            (step, goal, probability / len(steps))
            for step, row in zip(steps, judgements.tolist(), strict=True)
            for goal, probability in enumerate(row if step else ())
        ]
    else:
        last_step = None if episode.population == PREFIX_POPULATION else len(episode.observations)
        targets = build_goal_targets(episode.true_goal, episode.scored_rows, last_step)
    for row, goal, target_weight in targets:
        yield (row, episode.task.goal_ids[goal], target_weight * episode_weight * POPULATIONS[episode.population][1])
