"""One module for each `sips-up` command."""
