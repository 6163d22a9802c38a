"""Plan recognition as planning, with an off-the-shelf planner.

strips, decomposition        compilation to positive STRIPS, and decomposition into independent subproblems
planners, problems, worker   one call to a unified-planning engine, in a process that can be killed
h2, dominance                the h² lower bound, and pruning of dominated operators
costs                        the optimal cost from a state; the planner is not called if the bounds are equal
prefixes, embeddings         the goals' costs given the observations, without gaps and with gaps
observer                     the method

The settings are `planner`, `rationality` (β, 1 for each unit of the domain's cost) and `call_limit`
(10 CPU seconds). Fast Downward and pyperplan run A* with LM-cut; pyperplan tries breadth-first
search first, and is the faster on small tasks. Any other engine runs with its own defaults, and its
plan counts as optimal if its status says so. Every plan is validated by replaying it.

An unreachable goal gets probability 0; once all are unreachable, the posterior no longer changes. With
gaps, an action that no goal's plan can embed is ignored, and after a state observation c is used in place
of c(¬O).

A timeout is never treated as "no plan". A greedy plan's cost is used instead, or else the lower bound, and
such a run may not be reproducible. Each step's diagnostics are:

    costs            `best`, `fitting` and `avoiding`: c, c(O) and c(¬O) by goal; null if no plan
    unproven         for each of those, the goals whose cost is not proven
    planner, calls   the engine, and the calls since the last step
    ignored          with gaps, whether the action was taken as spurious

It rejects over 1,024 cases of one action or goal, over 100,000 operators, and costs that cannot be
scaled to integers up to a million within 0.1%. With an engine that has no action costs, such as
pyperplan, it also rejects a mixture of zero and positive costs, and scaled costs over 100.
"""
