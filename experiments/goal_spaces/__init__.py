"""Experiments with many goals.

`episodes` reads and simulates the data, `fitting` fits the goal scorer's weights, and `run` measures accuracy, time and
memory.
"""
