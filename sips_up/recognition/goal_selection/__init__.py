"""Cheap scores and weights for more goals than the filter can track.

`scorer` computes each goal's features for a step, and `goal_weights` maintains the weights of all goals from them.
"""
