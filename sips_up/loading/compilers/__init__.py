"""From parsed PDDL to one lifted task, with its extensions compiled away."""
