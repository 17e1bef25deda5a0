"""Data sources. Each lists the samples of one dataset layout."""
