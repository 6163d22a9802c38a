"""Probability distributions.

`distribution` has the base class, `tables` the finite distributions, `families` the differentiable numeric ones, and
`transforms` the bijections onto their supports.
"""
