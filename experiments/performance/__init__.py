"""Benchmarks of time and memory: by interface (`speed`), on large inputs (`scale`), on `streams`, and of `ranking`."""
