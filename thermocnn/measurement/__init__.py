"""Temperatures of named regions, their comparison between classes, and their export for editing."""
