"""Splits, and the scheduling of their folds."""
