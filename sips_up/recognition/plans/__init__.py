"""Whole plans for each goal: `sampling` draws them from the initial state, and `repair` updates them at each step."""
