"""Probability utilities shared by all inference methods.

weights   normalising, ranking and resampling of weights
smc       the weights and ancestry of a particle population
draws     random numbers in kernels
sums      array sums in kernels
"""
