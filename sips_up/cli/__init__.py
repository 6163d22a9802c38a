"""The `sips-up` command: arguments, progress and exit codes.

main, group, commands                 the entry point, error handling, and a module for each command
options, log_options, method_parsing  shared options, and their conversion to settings
outputs, progress                     checks of output files, and the progress bar
posterior_table, comparison_tables    the tables that `infer` and `evaluate` print
"""
