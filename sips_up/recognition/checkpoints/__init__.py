"""Saving and restoring a `sips` observer: `schema` defines the stored keys, and `storage` reads and writes files."""
