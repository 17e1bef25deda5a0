"""Typed results, computed from a run directory alone. `summary.summarize_run` is the entry point."""
