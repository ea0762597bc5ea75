"""Builds, tests and measures rnnc. Each command first installs and builds what it lacks."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from devtool import testing, wheels
from devtool.build import EXTENSION, build, provide_venv
from devtool.demo import demo
from devtool.installs import KINDS, check_installs
from devtool.kit import gpu_kit
from devtool.lint import lint
from devtool.shell import BUILD, MODELS, ROOT, TRAINED_CASE, Failure


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="tools/dev", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="compile the example LSTM, explain it and time it")
    command = commands.add_parser("test", help="run every test")
    command.add_argument(
        "--only", choices=testing.PARTS + testing.OPT_IN, action="append", help="run this part; can be repeated"
    )
    command = commands.add_parser("build", help="build the programs in build/bin, and build/venv")
    command.add_argument("targets", nargs="*", metavar="TARGET", help="build only these CMake targets")
    command = commands.add_parser("lint", help="run the formatters, the linters and the type checker")
    command.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="check only these files or folders")
    command.add_argument("--fix", action="store_true", help="make the changes that the tools can make")
    commands.add_parser("bench", help="time rnnc beside its peers, and count what its GPU kernels do", add_help=False)
    commands.add_parser("gpu-kit", help="pack build/gpu-kit, a folder to copy to a machine with a GPU")
    commands.add_parser("gpu-fit", help="fit the cost model to the GPU kit's results", add_help=False)
    command = commands.add_parser("installs", help="install rnnc in three ways, and use each from an empty folder")
    command.add_argument("folder", type=Path, metavar="FOLDER", help="where the installs go, outside the checkout")
    command.add_argument("--only", choices=KINDS, action="append", help="make this install; can be repeated")
    command.add_argument("--reuse-build", action="store_true", help="let the git install use the wheel's C++ build")
    args, rest = parser.parse_known_args()
    if rest and args.command not in ("bench", "gpu-fit"):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args, rest


def bench(arguments: list[str]) -> None:
    defaults = [
        "--cases",
        str(TRAINED_CASE.parent),
        "--models",
        str(MODELS),
        "--json",
        str(BUILD / "bench.json"),
        "--programs",
        str(BUILD / "bin"),
    ]
    packages = []
    if not {"-h", "--help", "--from-json"} & {word.partition("=")[0] for word in arguments}:
        only_counts = arguments[:1] == ["--gpu-counts"] and not any(word.startswith("-") for word in arguments[1:])
        build("bin/rnnc", "gpusim", *([] if only_counts else [EXTENSION]))
        defaults += ["--nvdisasm", str(wheels.nvdisasm())]
        packages += [] if only_counts else [wheels.mamba_peer()]
    become("bench", *defaults, *arguments, packages=packages)


def become(module: str, *arguments: str, packages: Sequence[Path] = ()) -> None:
    """Runs a module of tools/ or of the GPU kit in build/venv."""
    python = provide_venv()
    path = os.pathsep.join(map(str, (ROOT / "tools", ROOT / "tools/gpu-kit", *packages)))
    os.execve(python, [str(python), "-m", module, *arguments], {**os.environ, "PYTHONPATH": path})


def main() -> int:
    args, rest = parse_arguments()
    match args.command:
        case "demo":
            demo()
        case "test":
            return 0 if testing.test(args.only or testing.PARTS) else 1
        case "build":
            build(*args.targets)
        case "lint":
            return 0 if lint(args.paths, args.fix) else 1
        case "bench":
            bench(rest)
        case "gpu-kit":
            gpu_kit()
        case "gpu-fit":
            become("gpukit.fit", "--costs", str(ROOT / "passes/schedule/gpu/costs.def"), *rest)
        case "installs":
            return 0 if check_installs(args.folder.resolve(), args.only or KINDS, args.reuse_build) else 1
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError) as error:
        sys.exit(f"tools/dev: error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
