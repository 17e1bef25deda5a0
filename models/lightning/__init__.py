"""Training with Lightning modules, in a Trainer or as CUDA graphs."""
