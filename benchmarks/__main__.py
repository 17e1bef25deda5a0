"""Run benchmark suites. Each is a module whose `run` yields the lines of a Markdown report."""

import argparse
import importlib
from pathlib import Path

from .harness import describe_hardware

SUITES = (
    *("pooling", "training", "study", "workloads", "folds", "texture", "rank_pooling", "ltr", "classical"),
    *("reading", "cameras", "containers", "manifest", "commands", "large_check", "report", "serving", "gpu"),
    *("curves", "region", "atlas", "planted", "precision", "pictures", "copies", "wrong_inputs", "frozen_backbone"),
    *("validity", "verdict", "added_value", "calls", "permutation", "permutation_validity"),
    *("auto", "prediction_balance", "fine_tuning"),
)

parser = argparse.ArgumentParser(description="Benchmark thermocnn against alternative implementations.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default the first two")
for name in parser.parse_args().suites or SUITES[:2]:
    if name not in SUITES:
        parser.error(f"unknown suite: {name}")
    lines = [f"## {name}", "", describe_hardware(), ""]
    print("\n".join(lines), flush=True)
    for line in importlib.import_module(f".{name}", __package__).run():
        print(line, flush=True)
        lines.append(line)
    output_path = Path("runs/benchmarks") / f"{name}.md"
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.write_text("\n".join(lines) + "\n", encoding="utf-8")
