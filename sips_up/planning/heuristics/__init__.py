"""Estimates of the cost to a goal.

evaluator          the named heuristics, evaluated in batches and cached by node
callbacks          heuristics written in Python
relaxed_task       the delete relaxation as Python lists
relaxation         h_add, h_max and relaxed plans in kernels
relaxed_plans      relaxed plans and reachable facts for Python callers
subgoaling         numeric conditions in the relaxation
resources          the resource shortfall of a relaxed plan
operator_pruning   relaxed operators that can be skipped
dominance          actions that a satisficing planner can skip
lmcut              the admissible LM-cut heuristic
"""
