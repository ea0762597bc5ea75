"""`tools/dev lint`: the formatters, the linters and the type checker."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from devtool import system, wheels
from devtool.build import configure, provide_venv
from devtool.shell import BUILD, ROOT, Argument, Failure, output, say, succeeds, succeeds_aside
from devtool.tidy import tidy


def files_under(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise Failure(f"there is no {path}")
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        not_source = (".", "build") if Path(folder) == ROOT else (".",)
        subfolders[:] = [name for name in subfolders if not name.startswith(not_source)]
        yield from (Path(folder, name) for name in names)


def mypy_options() -> list[Argument]:
    """The types of PyTorch and NumPy come from build/venv, and may use the newest syntax of its Python."""
    python = provide_venv()
    version = output(python, "-c", "import sysconfig; print(sysconfig.get_python_version())").strip()
    quiet = ["--no-error-summary", "--cache-dir", str(BUILD / "mypy-cache")]
    return ["--python-executable", python, "--python-version", version, *quiet]


def lint(paths: Sequence[Path], fix: bool) -> bool:
    files = sorted({file for path in paths or [ROOT] for file in files_under(path.resolve())})
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    typed = [file for file in python if not file.is_relative_to(ROOT / "test")]
    cpp = [file for file in files if file.suffix in (".cpp", ".h")]
    formatted = cpp + [file for file in files if file.suffix in (".c", ".cu", ".cuh")]
    failed = []

    def step(name: str, *command: Argument) -> None:
        say(name)
        if not succeeds(*command):
            failed.append(name)

    system.provide(system.BUILDING, system.LINTING)
    if python:
        ruff = wheels.python_tools() / "ruff"
        step("ruff format", ruff, "format", "--quiet", *([] if fix else ["--diff"]), *python)
        step("ruff check", ruff, "check", "--quiet", *(["--fix"] if fix else []), *python)
    # mypy keeps only one core busy, so it runs beside clang-tidy.
    with ThreadPoolExecutor(1) as pool:
        mypy = pool.submit(succeeds_aside, wheels.python_tools() / "mypy", *mypy_options(), *typed) if typed else None
        if cpp:
            provide_venv()  # The extension is in the build only once there is a Python for it.
            configure()
            if not tidy(cpp, fix):
                failed.append("clang-tidy")
        if mypy and not mypy.result():
            failed.append("mypy")
    if formatted:
        step("clang-format", "clang-format-22", *(["-i"] if fix else ["--dry-run", "--Werror"]), *formatted)
    print(f"Lint failed: {', '.join(failed)}" if failed else "Lint is clean")
    return not failed
