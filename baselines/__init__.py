"""The recognisers that SIPS is compared with: `prp`, `birl` and `landmarks`.

`values` computes state values for `birl`, and `exact` tracks the possible states for the other two.
"""
