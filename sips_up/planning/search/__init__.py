"""Searches over a compiled task.

stochastic_astar   a short-sighted agent's plans, for all budgets at once
satisficing        weighted best-first search on FF: a random, nearly optimal whole plan
optimal            A* on LM-cut: exact costs to go
breadth_first      enumeration of the whole state graph
"""
