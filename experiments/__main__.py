"""The command group of the experiments: `python -m sips_up.experiments NAME --out DIR`."""

from sips_up.cli.group import LazyGroup

# Maps each experiment's name to the module that defines its `command`, and to its summary in --help.
EXPERIMENTS: dict[str, tuple[str, str]] = {
    "adapting": ("sips_up.experiments.adapting", "Fit to half of the people, score the rest."),
    "agent-models": ("sips_up.experiments.auxiliary.agent_models", "Agents as probabilistic programs."),
    "assistance": ("sips_up.experiments.assistance.run", "A noisy sensor and an assisting robot."),
    "baselines": ("sips_up.experiments.baselines", "PRP, Bayesian IRL and landmarks."),
    "benchmark": ("sips_up.experiments.benchmark.run", "Gaps and prefixes on the benchmark."),
    "default-agent": ("sips_up.experiments.default_agent.run", "Fit the default agent."),
    "far-sighted": ("sips_up.experiments.benchmark.feature_weights", "Fit the far-sighted policy."),
    "gap-weights": ("sips_up.experiments.benchmark.weights", "Check the weights of long gaps."),
    "generalisation": ("sips_up.experiments.default_agent.generalisation", "Log loss on data outside the fit."),
    "goal-sets": ("sips_up.experiments.goal_sets", "Agreement with reference sets of goals."),
    "hidden-worlds": ("sips_up.experiments.hidden_worlds", "Goals and hidden facts together."),
    "goal-spaces": ("sips_up.experiments.goal_spaces.run", "Very many goals, listed or not."),
    "human": ("sips_up.experiments.human", "Agreement with people's judgements of goals."),
    "instructions": ("sips_up.experiments.instructions", "Goals and assistance from utterances."),
    "meeting": ("sips_up.experiments.auxiliary.meeting", "Learn another robot's dynamics from its choices."),
    "paper": ("sips_up.experiments.paper.run", "The whole SIPS study, as one report."),
    "particles": ("sips_up.experiments.particles", "SIPS as published, and noisy states."),
    "plunder": ("sips_up.experiments.plunder.run", "Programs from unlabelled demonstrations."),
    "plunder-data": ("sips_up.experiments.plunder.simulated", "Simulate more demonstrations."),
    "streams": ("sips_up.experiments.performance.streams", "Memory with many observers, and in a long stream."),
    "rank": ("sips_up.experiments.performance.ranking", "Time and memory on a long event log."),
    "richer": ("sips_up.experiments.richer", "Numeric, durative, derived and stochastic PDDL."),
    "populations": ("sips_up.experiments.default_agent.scoring", "Log loss on varied agents."),
    "scale": ("sips_up.experiments.performance.scale", "Time, latency and memory on large inputs."),
    "screen-weights": ("sips_up.experiments.goal_spaces.fitting", "Fit the goal scorer's feature weights."),
    "speed": ("sips_up.experiments.performance.speed", "Accuracy and time through every interface."),
    "summaries": ("sips_up.experiments.auxiliary.summaries", "Policy summaries under mismatched reconstructors."),
}

main = LazyGroup(EXPERIMENTS, help="Rebuild a table or figure. Each writes DIR/results.json.")

if __name__ == "__main__":
    main()
