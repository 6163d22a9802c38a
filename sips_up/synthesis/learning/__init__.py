"""Learning a program from demonstrations by expectation-maximisation.

`em` has the outer loop and `labelling` the E-step. `search` is the M-step: `edits` proposes structures, `screening`
selects expressions for them, and `fitting` fits their parameters. `margins` adjusts the final thresholds.
"""
