"""Run one benchmark and print its tables: ./run bench NAME."""

import argparse
import os
import pkgutil
import shutil
import sys
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).resolve().parent
GROUPS = ("papers", "speed")  # Packages of benchmarks: run whole, or one as `papers.bisam`.
SINGLE = ("tables", "own-models", "claims", "ablation", "efforts", "real-noise", "fine-tuning")


def members(group: str) -> list[str]:
    modules = pkgutil.iter_modules([str(HERE / group)])
    return [f"{group}.{module.name}" for module in modules if not module.name.startswith("_")]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    names = [*SINGLE, *GROUPS, *(name for group in GROUPS for name in members(group))]
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("name", choices=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data")
    parser.add_argument("--out", type=Path, default=HERE / "results", help="results and plots")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--smoke", action="store_true", help="a tiny run on bundled data")
    size.add_argument("--full", action="store_true", help="the published size, for a GPU")
    parser.add_argument("--seeds", type=int, help="default: 3, or 1 with --smoke")
    parser.add_argument("--threads", type=int, default=1, help="for every method alike")
    parser.add_argument("--only", nargs="+", default=[], help="these data sets or parts alone")
    parser.add_argument("--autogluon", type=Path, metavar="PYTHON", help="a peer for `tables`")
    parser.add_argument("--fresh", action="store_true", help="discard stored results first")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(options.threads)  # Read when numpy and torch load, below.
    from benchmarks.harness import Run
    from steadfit import InputError

    size = "-smoke" if options.smoke else "-full" if options.full else ""
    for name in members(options.name) if options.name in GROUPS else [options.name]:
        run = Run(
            data=options.data,
            out=options.out / f"{name}{size}",
            smoke=options.smoke,
            full=options.full,
            seeds=options.seeds or (1 if options.smoke else 3),
            threads=options.threads,
            only=tuple(options.only),
            autogluon=options.autogluon,
        )
        if options.fresh:
            shutil.rmtree(run.out, ignore_errors=True)
        run.out.mkdir(parents=True, exist_ok=True)
        try:
            import_module(f"benchmarks.{name.replace('-', '_')}").main(run)
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
