"""Ranking the goals of every case in an event log.

`event_logs` has `rank`, which batches cases and builds their rows. `prefix_sharing` runs the recogniser on them.
"""
