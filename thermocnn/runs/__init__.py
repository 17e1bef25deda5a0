"""The stored run: its settings, its folds, its files, and the reading of earlier formats."""
