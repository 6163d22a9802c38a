"""The built-in renderers: `taxi`, `maze`, `blocks`, and `facts`, which draws any task.

`board` is the base of the first two, and `grid` infers their layout from the task.
"""
