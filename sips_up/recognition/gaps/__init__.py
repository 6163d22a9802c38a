"""Inference across any number of unobserved steps, from sampled plans.

long_gaps          the likelihood of an action after a gap, and the state that it implies
plan_prior         the sampled plans, and the distributions over actions that they give
contingencies      retries, repairs and safe plans for stochastic actions
temporal_progress  milestones and constraint violations of temporal goals
"""
