"""From PDDL text to checked formulas, through tarski."""
