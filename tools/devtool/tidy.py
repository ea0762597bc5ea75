"""Runs clang-tidy in parallel, and remembers by content which files were clean."""

import hashlib
import json
import os
import re
import shlex
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from devtool.shell import BUILD, CORES, ROOT, Argument, Failure, capture, output, quote, say

CLANG_TIDY = "clang-tidy-22"
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
SCOPE_SOURCE = ROOT / "tools/tidy-scope/scope.cpp"
# Each fault is found by a walk of the whole tree, which is what the plug-in narrows.
PLANTED_FAULTS = {
    "readability-identifier-naming": "class bad_name {};",
    "bugprone-assignment-in-if-condition": "int f(int a) { if ((a = 2) > 1) return 1; return a; }",
    "bugprone-undelegated-constructor": "struct A { A(int); A() { A(1); } };",
}


@dataclass
class Unit:
    """A source file and the command that compiles it."""

    source: Path
    command: str
    root: Path = ROOT

    def flag_paths(self, pattern: str) -> list[Path]:
        """The project's paths that follow a flag."""
        words = "\0".join(word for word in shlex.split(self.command) if word != "-Xclang")
        paths = map(Path, re.findall(f"\0(?:{pattern})\0?(/[^\0]*)", words))
        return [path for path in paths if path.is_relative_to(self.root)]

    @cached_property
    def files(self) -> set[Path]:
        """The source and the project's headers that it reaches, whatever #if says. Generated headers count."""
        folders = [path for path in self.flag_paths("-I|-isystem") if not path.is_relative_to(self.root / "build/deps")]
        found: set[Path] = set()
        pending = [self.source, *self.flag_paths("-include")]
        while pending:
            file = pending.pop().resolve()
            if file not in found and file.is_relative_to(self.root) and file.is_file():
                found.add(file)
                names = [name.decode() for name in INCLUDE.findall(file.read_bytes())]
                pending += [folder / name for name in names for folder in (file.parent, *folders)]
        return found

    def key(self, tool_version: str) -> str:
        """Changes with anything that can change the findings, but not with the place of the checkout."""
        settings = [folder / ".clang-tidy" for folder in self.source.parents if folder.is_relative_to(self.root)]
        files = sorted(self.files.union(filter(Path.exists, settings)))
        parts = [tool_version.encode(), self.command.encode()]
        parts += [part for file in files for part in (bytes(file), file.read_bytes())]
        return hashlib.sha256(b"\0".join(parts).replace(bytes(self.root), b"")).hexdigest()


def build_headers() -> None:
    """Builds the generated and precompiled headers, and nothing else."""
    output("ninja", "-C", BUILD, "build.ninja")
    targets = [line.rpartition(": ")[0] for line in output("ninja", "-C", BUILD, "-t", "targets", "all").splitlines()]
    # A C target may include a model's header, which takes all of rnnc to make.
    with_cpp = {match[1] for name in targets if (match := re.search(r"CMakeFiles/([^/]+)\.dir/.*\.cpp\.o$", name))}
    wanted = [f"cmake_object_order_depends_target_{name}" for name in sorted(with_cpp)]
    wanted += [name for name in targets if name.endswith(".pch")]
    output("ninja", "-C", BUILD, f"-j{CORES}", *wanted)


def scope_options() -> list[Argument]:
    """Builds the plug-in that skips the system headers, and shows that it hides no fault of a project's own."""
    if os.environ.get("MLIR_DIR"):
        return []  # That LLVM need not be the one that clang-tidy was built with.
    output("ninja", "-C", BUILD, "rnnc_tidy_scope")
    options: list[Argument] = ["--load", BUILD / "lib/librnnc_tidy_scope.so"]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "faults.h").write_text("\n".join(PLANTED_FAULTS.values()))
        source = Path(scratch, "faults.cpp")
        source.write_text('#include "faults.h"')
        settings = (f"--config-file={ROOT / '.clang-tidy'}", "--header-filter=faults")
        printed = capture(CLANG_TIDY, *options, *settings, source, "--").stdout
    if missed := [check for check in PLANTED_FAULTS if f"[{check}" not in printed]:
        raise Failure(f"with {quote(SCOPE_SOURCE)}, clang-tidy misses {', '.join(missed)}\n{printed.rstrip()}")
    return options


def select_units(units: Sequence[Unit], files: Sequence[Path]) -> list[Unit]:
    """The units among `files`, and one more for each header that those do not reach."""
    chosen = [unit for unit in units if unit.source in files]
    for file in files:
        if not any(file in unit.files for unit in chosen):
            users = [unit for unit in units if file in unit.files]
            if users:
                chosen.append(min(users, key=lambda unit: unit.source.stem != file.stem))
            else:
                print(f"clang-tidy skips {quote(file)}: the build does not compile it")
    return chosen


def tidy(files: Sequence[Path], fix: bool) -> bool:
    build_headers()
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    own = [Unit(source, command) for source, command in commands.items() if not source.is_relative_to(BUILD)]
    units = select_units(own, files)

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rnnc-dev/clang-tidy"
    cache.mkdir(parents=True, exist_ok=True)
    version = re.sub(r"Host CPU.*", "", output(CLANG_TIDY, "--version")) + SCOPE_SOURCE.read_text()
    stale = [(unit, mark) for unit in units if not (mark := cache / unit.key(version)).exists()]
    say(f"clang-tidy: {len(stale)} to check, {len(units) - len(stale)} clean and unchanged")
    options = [*(scope_options() if stale else []), *(["--fix"] if fix else [])]

    def check(unit: Unit, mark: Path) -> bool:
        start = time.monotonic()
        done = capture(CLANG_TIDY, "-p", BUILD, "--quiet", *options, unit.source)
        clean = done.returncode == 0
        # A file that was edited meanwhile, by --fix too, may not be the one that was found clean.
        if clean and Unit(unit.source, unit.command).key(version) == mark.name:
            mark.touch()
        heading = f"{'ok' if clean else 'FAIL':4} {time.monotonic() - start:3.0f} s  {quote(unit.source)}"
        print(f"{heading}\n{'' if clean else done.stdout}", end="", flush=True)
        return clean

    # Two units could fix the same header at once.
    with ThreadPoolExecutor(1 if fix else CORES) as pool:
        results = [pool.submit(check, unit, mark) for unit, mark in stale]
    return all(result.result() for result in results)
