"""Inference in probabilistic programs.

`dispatch` has `infer`, which selects `enumeration`, `rejection`, `metropolis` or `hamiltonian`. The last two use
`traces` (recorded executions) and `diagnostics` (effective sample size). `memo` caches nested inference.
"""
