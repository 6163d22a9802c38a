"""Ground planning: the task, its states, heuristics and search.

It takes a ground `Task`, and knows nothing of PDDL. A `Space` caches states and heuristic values,
and belongs to one thread. No result depends on what is cached.

    ```python
    import numpy as np

    from sips_up import load_task, pddl
    from sips_up.planning.search.satisficing import create_satisficer, sample_plan
    from sips_up.planning.space import Space
    from sips_up.planning.world.state import unpack

    task = load_task(*pddl.problem_files("block-words", "lamp"))
    space = Space(task)
    transitions, states = space.get_successors(space.initial)  # waiting comes first
    print(task.actions[transitions["action"][1]].name)
    print([task.facts[fact] for fact in unpack(task, states[1])])

    satisficer = create_satisficer(space, np.random.default_rng(0))
    actions, status = sample_plan(satisficer, space.initial, goal=0, budget=20_000)
    print(status.name, [task.actions[action].name for action in actions])
    ```

    tasks          the ground task as plain records
    world          the task compiled to flat arrays: packed states and their successors
    heuristics     the delete relaxation, relaxed plans and LM-cut
    search         stochastic A*, satisficing, optimal and breadth-first search
    space          `Space`: a compiled task with its cache of states and heuristic values
    arrays         record arrays and index buffers for kernels
    goal_arrays    compiled arrays reused for other goals
    observations   the types of observation
    events         exogenous events and timed literals
    trace          the states that noise-free observations imply
    epistemic      updates of an agent's believed state
    multi_agent    tasks in which some actions belong to other agents
    sharing        objects shared by the observers of one thread
    time_budget    deadlines under a time limit

A search ends as `FOUND`, as `EXHAUSTED` if the goal cannot be reached, or as `LIMIT_REACHED` if its budget,
memory or deadline ran out. Budgets count states, so without a deadline a seed fixes the result.
Searches assume the best outcome of a stochastic action. Costs are divided by the median action's, and
are at least 0.001. Numbers are rounded, so that sums in any order give one state.

No heuristic reports a false dead end, but three things get only a coarse estimate. A non-linear
condition costs one step of any action that changes it. Making a recursively derived fact false
costs one median action. A cost that depends on the state counts as the constant `Action.cost`.
"""
