"""Cohort construction: listing, preprocessing, deduplication and checks."""
