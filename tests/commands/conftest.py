from ..inference.conftest import final_run, stills_root, trained_run, views_root

__all__ = ["final_run", "stills_root", "trained_run", "views_root"]
