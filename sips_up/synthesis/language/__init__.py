"""The policy language.

`expressions` parses and evaluates formulas, `dimensions` computes their units, and `grammar` enumerates them.
`programs` has the rules and their JSON format, and `transitions` computes their transition probabilities.
"""
