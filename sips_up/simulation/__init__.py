"""Simulated agents: `simulator` samples their trajectories, and `cases` writes those as case directories."""
