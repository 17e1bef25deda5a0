"""The config schema, composition with Hydra, and instantiation of `_target_` components."""
