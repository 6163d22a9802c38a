"""Fitting the default agent, and scoring agents on the same populations.

`populations` reads and scores the episodes, and `fitting` builds the objective. `run` and `scoring` are the commands.
"""
