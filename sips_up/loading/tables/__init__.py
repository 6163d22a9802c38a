"""Reading tabular files: priors, judgements, ratings and event logs."""
