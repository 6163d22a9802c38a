"""Commands that rebuild the tables and figures of docs/results.md: `python -m sips_up.experiments --help`.

`__main__` maps each experiment's name to its module, and `common` holds the shared options and output helpers.
"""
