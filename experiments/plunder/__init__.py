"""The benchmark of Xin et al. (2024): programs learnt from noisy, unlabelled demonstrations.

`run` and `simulated` are the commands. `tasks`, `demonstrators` and `simulators` define the tasks, their true policies
and their environments. `baselines`, `published` and `figures` supply the comparisons.
"""
