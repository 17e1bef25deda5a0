"""The command-line interface. Each command imports its dependencies lazily, so that `--help` is fast."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .commands.error_handling import handle_cli_errors
from .config.imports import allow_config_dir_imports
from .utils.process_setup import configure_process, retain_freed_memory

_DESCRIPTION = "Classify medical thermograms, with splits by patient. A research tool, not a medical device."


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `thermocnn` command with `arguments`, which default to `sys.argv[1:]`."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] == ["train"]:
        return train(arguments[1:])
    parser = build_parser()
    options, remaining = parser.parse_known_args(arguments)
    # argparse ends a variadic positional at the first option, as in `predict RUN --allow MODULE FILE`.
    variadic_names = [name for name in ("paths", "overrides") if name in options]
    if remaining and (not variadic_names or any(argument.startswith("-") for argument in remaining)):
        parser.error(f"unrecognized arguments: {' '.join(remaining)}")
    for name in variadic_names:
        getattr(options, name).extend(map(_parse_path if name == "paths" else str, remaining))
    configure_process()
    with handle_cli_errors():
        options.handler(options)


def train(arguments: Sequence[str] | None = None) -> None:
    """Run `thermocnn train` with `arguments`, which default to `sys.argv[1:]` and are parsed by Hydra."""
    configure_process()

    from .commands.train import launch_training

    with handle_cli_errors():
        launch_training(sys.argv[1:] if arguments is None else arguments)


def _run_check(options: argparse.Namespace) -> None:
    from .launch import compose

    config = compose(options.overrides, options.config_dir)

    from .commands.check import check_dataset

    with allow_config_dir_imports(options.config_dir):
        check_dataset(config)


def _run_annotate(options: argparse.Namespace) -> None:
    from .commands.annotate import annotate_dataset
    from .launch import compose

    with allow_config_dir_imports(options.config_dir):
        annotate_dataset(compose(options.overrides, options.config_dir))


def _run_measure(options: argparse.Namespace) -> None:
    from .commands.measure import run_measure_command
    from .launch import compose

    with allow_config_dir_imports(options.config_dir):
        run_measure_command(compose(options.overrides, options.config_dir))


def _run_report(options: argparse.Namespace) -> None:
    from .commands.report import rebuild_report

    rebuild_report(options.run, include_images=not options.no_pictures)


def _run_compare(options: argparse.Namespace) -> None:
    from .launch import compose
    from .report.comparison import compare_runs

    compare_runs(options.runs, options.out, compose)


def _run_predict(options: argparse.Namespace) -> None:
    from .commands.predict import predict_files
    from .inference.inputs import InputSpec, ReaderOptions
    from .inference.loading import load_lazily

    retain_freed_memory()
    ensemble = load_lazily(options.run, None if options.fold is None else [(0, options.fold)], options.allow)
    reader_options = ReaderOptions(
        unit=options.unit,
        scale=options.scale[0] if options.scale and len(options.scale) == 1 else options.scale,
        gain=options.gain,
        offset=options.offset,
        emissivity=options.emissivity,
        reflected=options.reflected,
        air_temperature=options.air_temperature,
        window_transmission=options.window_transmission,
        distance=options.distance,
        variable=options.variable,
        frame_axis=options.frame_axis,
        palette=options.palette,
        annotations=options.annotations,
    )
    spec = InputSpec(options.paths, options.table, options.patient, reader_options)
    predict_files(ensemble, spec, options.out, options.explain, options.per_patient)


def _run_serve(options: argparse.Namespace) -> None:
    from .commands.serve import serve_model
    from .inference.loading import load_lazily

    serve_model(load_lazily(options.run, None, options.allow), options.port, open_browser=not options.no_browser)


def _run_evaluate(options: argparse.Namespace) -> None:
    from .inference.evaluation import evaluate_run

    retain_freed_memory()
    with allow_config_dir_imports(options.config_dir):
        evaluate_run(options.run, options.overrides, options.allow, options.config_dir)


def _run_export(options: argparse.Namespace) -> None:
    from .inference.export import export_run

    export_run(options.run, options.out, options.allow)


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()


def _parse_run_path(text: str) -> Path:
    path = _parse_path(text)
    if not ((path / "run.json").is_file() or (text.lower().endswith(".thermocnn") and path.is_file())):
        raise argparse.ArgumentTypeError(f"{text} is not a run directory: it has no run.json")
    return path


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. Hydra parses the arguments of `train`."""
    parser = argparse.ArgumentParser(prog="thermocnn", description=_DESCRIPTION)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(
        name: str, handler: Callable[[argparse.Namespace], None], description: str, takes_run: bool = True
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=description, description=description)
        subparser.set_defaults(handler=handler)
        if takes_run:
            subparser.add_argument("run", type=_parse_run_path, metavar="RUN", help="a run directory")
        return subparser

    # `main` dispatches `train` before parsing, so it is registered only for the help text.
    train_help = "run a cross-validated study: KEY=VALUE ...; -m runs a sweep"
    add_command("train", lambda _: parser.error("train must be the first argument"), train_help, takes_run=False)

    check = add_command("check", _run_check, "read and audit a dataset without training", takes_run=False)
    check.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for train: data=folder data.root=PATH")

    annotate = add_command("annotate", _run_annotate, "write frames and their regions for LabelMe", takes_run=False)
    measure = add_command("measure", _run_measure, "tabulate the temperatures of named regions", takes_run=False)
    for subparser in (annotate, measure):
        subparser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="data=folder data.root=PATH out=DIR")

    report = add_command("report", _run_report, "regenerate a run's metrics and report")
    report.add_argument("--no-pictures", action="store_true", help="omit images, ids, paths and free text, for sharing")

    compare = add_command("compare", _run_compare, "compare runs with paired tests", takes_run=False)
    compare.add_argument("runs", nargs="+", type=_parse_path, metavar="RUN", help="a run, a sweep or a table of scores")
    compare.add_argument("--out", type=_parse_path, metavar="DIR", help="output directory for the tables and the plot")

    predict = add_command("predict", _run_predict, "score new files with a run's models")
    _add_predict_arguments(predict)

    serve = add_command("serve", _run_serve, "open a local web page that scores uploaded files")
    serve.add_argument("--port", type=int, default=0, help="the port on 127.0.0.1 (default: any free one)")
    serve.add_argument("--no-browser", action="store_true", help="only print the page's address")

    evaluate = add_command("evaluate", _run_evaluate, "test a run on another labelled cohort")
    evaluate.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="data=folder data.root=PATH out=DIR")

    export = add_command("export", _run_export, "write a run's models to one file, for sharing or for ONNX Runtime")
    export.add_argument("--out", type=_parse_path, required=True, metavar="FILE", help="FILE.thermocnn or FILE.onnx")

    allow_help = "allow the run to import this module or .py file; may be repeated"
    for subparser in (predict, serve, evaluate, export):
        subparser.add_argument("--allow", action="append", default=[], metavar="MODULE", help=allow_help)
    for subparser in (check, annotate, measure, evaluate):
        subparser.add_argument("--config-dir", type=_parse_path, metavar="DIR", help="an additional config directory")
    return parser


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", type=_parse_path, metavar="PATH", help="a file, a directory or a sequence")
    parser.add_argument("--out", type=_parse_path, metavar="FILE.csv", help="output file for the predictions")
    parser.add_argument("--explain", type=_parse_path, metavar="DIR", help="output directory for attribution maps")
    parser.add_argument("--table", type=_parse_path, metavar="FILE", help="paths with their masks, crop boxes or sides")
    parser.add_argument("--unit", help="unit of the file values, such as kelvin (default: the run's)")
    parser.add_argument(
        "--scale",
        nargs="+",
        metavar="CELSIUS",
        help="range of rendered images: LOW HIGH, or a file of per-frame ranges",
    )
    for name in ("gain", "offset", "emissivity", "reflected", "air_temperature", "window_transmission", "distance"):
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=float, help=f"overrides data.{name} (default: the run's)"
        )
    for name in ("variable", "frame_axis"):
        parser.add_argument(f"--{name.replace('_', '-')}", help=f"overrides data.{name} (default: the run's)")
    parser.add_argument("--palette", help="palette of rendered images without a colour bar")
    parser.add_argument("--annotations", type=_parse_path, metavar="PATH", help="COCO, YOLO or LabelMe regions")
    parser.add_argument("--per-patient", action="store_true", help="output one row per patient")
    parser.add_argument("--patient", metavar="RULE", help="source of patient ids: folder, file or a regular expression")
    parser.add_argument("--fold", type=int, metavar="N", help="use only the model of fold N in the first repeat")
