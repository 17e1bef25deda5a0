"""Data-quality checks on a cohort."""
