"""From a lifted task to ground facts, actions and axioms."""
