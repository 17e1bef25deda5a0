"""Inference with a trained run: prediction, evaluation, attribution and export."""
