"""Conversion of a thermogram to a model input."""
