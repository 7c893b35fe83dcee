"""The `run` command: a formula, line by line, in plain torch."""
