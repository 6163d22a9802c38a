"""Generating a goal recognition benchmark from ordinary planning problems.

benchmark          `generate`, which runs the jobs for the missing files
problems           a problem split into its goal and a template
proposals, goals   random formulas like the problem's goal; a selection of distinct ones of similar cost
plans, planners    plans from the built-in search, and from any unified-planning engine
trajectories       trajectories for a goal, and incomplete or noisy observations of them
output_directory   the layout of the generated files
"""
