"""Noisy perception and an assisting robot, in a closed loop with simulated people.

`people` and `sensors` simulate the person and the action classifier, `episodes` runs the loop, and `run` is the
command.
"""
