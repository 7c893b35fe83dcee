"""The graph that every step of the generator reads: its nodes, and their tables."""
