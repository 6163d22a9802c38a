"""The ground task as plain records.

task          `Task`, and its conditions, actions and rules
uncertainty   hidden facts and false beliefs in the initial state
goal_spaces   spaces of goals that are too large to list
labels        short display names for goals
features      the non-classical features that a task uses
"""
