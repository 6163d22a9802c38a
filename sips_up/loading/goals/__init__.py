"""Reading candidate goals: formulas, templates and subsets."""
