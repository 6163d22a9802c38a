"""Experiments on the benchmark of Pereira and Meneguzzi.

`cases` reads the cases, `scoring` computes the metrics, and `run` is the main command. `weights` checks the long-gap
weights, and `feature_weights` fits the relaxed-plan (far-sighted) policy.
"""
