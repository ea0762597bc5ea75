"""Times rnnc on the CPU beside its peers, after comparing every side's results with f64.

Then counts, on the simulator, what the GPU's time loops do.
"""

import argparse
from functools import partial
from pathlib import Path

from bench import command, gpu, growth
from bench.axes.rows import AXES_ROWS, LINEAR_ROWS, AxesRow
from bench.gpu_simulation import Tools
from bench.rnnc_side import Rnnc
from bench.rows import ROWS, Row
from bench.steps.rows import STEP_ROWS, StepRow
from bench.whole.rows import WHOLE_ROWS, WholeRow

TABLE_ROUNDS, SWEEP_ROUNDS, ABLATION_ROUNDS, SWEEP_SHAPES = 7, 3, 12, 40
ALL_ROWS: dict[str, Row | AxesRow | StepRow | WholeRow] = {**ROWS, **AXES_ROWS, **STEP_ROWS, **WHOLE_ROWS}
GROUPS = {
    "flat": list(ROWS),
    "several-axes": list(AXES_ROWS),
    "linear-attention": [row.name for row in LINEAR_ROWS],
    "from-pytorch": list(STEP_ROWS),
    "rollout": [name for name, row in STEP_ROWS.items() if not row.trains],
    "whole-models": list(WHOLE_ROWS),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    names = f"{', '.join(ALL_ROWS)}, or the groups {', '.join(GROUPS)}"
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {names}; by default all")
    parser.add_argument("--resume", action="store_true", help="keep the rows that the JSON has, and time the rest")
    parser.add_argument("--ablation", action="store_true", help="time 12 shapes without each pass, and without all")
    parser.add_argument("--precisions", action="store_true", help="time the flat rows in bf16, f16 and int8 too")
    parser.add_argument("--prepare", action="store_true", help="only compare the rows' results, and fill the caches")
    parser.add_argument("--whole-step", action="store_true", help="time a training step of the IMDb example's model")
    parser.add_argument("--growth", action="store_true", help="time compiling, and calls at ten times T and B")
    parser.add_argument(
        "--sweep",
        nargs="?",
        type=command.count,
        const=SWEEP_SHAPES,
        metavar="COUNT",
        help=f"time seeded shapes of every kind (default: {SWEEP_SHAPES})",
    )
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the rows' ratios against their targets")
    parser.add_argument("--from-json", type=Path, metavar="FILE", help="run nothing, and chart an earlier run")
    parser.add_argument(
        "--gpu-counts",
        nargs="*",
        choices=gpu.FILTERS,
        metavar="FILTER",
        help=f"count, and time only what is named; filters: {', '.join(gpu.FILTERS)}",
    )
    parser.add_argument(
        "--rounds",
        type=command.count,
        help=f"each side's turns (default: {TABLE_ROUNDS}; sweep: {SWEEP_ROUNDS}; ablation: {ABLATION_ROUNDS})",
    )
    parser.add_argument("--json", type=Path, required=True, help="where the results go (default: build/bench.json)")
    parser.add_argument("--cases", type=Path, required=True, help="the folder that holds silero_vad")
    parser.add_argument("--models", type=Path, default=Path(), help="the folder of the whole models and models.json")
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds rnnc and gpusim")
    parser.add_argument("--nvdisasm", type=Path, default=Path("nvdisasm"), help="NVIDIA's disassembler")
    args = parser.parse_args()
    args.rows = list(dict.fromkeys(name for word in args.rows for name in GROUPS.get(word, [word])))
    if unknown := [name for name in args.rows if name not in ALL_ROWS]:
        parser.error(f"there is no row {unknown[0]}; the rows are {names}")
    if args.precisions and not args.rows:
        args.rows = list(ROWS)
    if args.prepare and not args.rows:
        args.rows, args.precisions = list(ALL_ROWS), True
    if args.prepare and args.chart:
        parser.error("--prepare times no rows that --chart could draw")
    parts = args.rows, args.ablation, args.whole_step, args.growth, args.sweep
    chose_parts = any(parts) or args.gpu_counts is not None
    if args.from_json and (chose_parts or not args.chart):
        parser.error("--from-json goes with --chart alone")
    if args.chart and chose_parts and not args.rows:
        parser.error("--chart draws the rows, and this run times none")
    if args.chart and (args.chart.suffix != ".svg" or not args.chart.parent.is_dir()):
        parser.error(f"--chart needs a .svg file in a folder that exists, not {args.chart}")
    if not chose_parts and not args.from_json:
        args.rows, args.precisions, args.gpu_counts = list(ALL_ROWS), True, []
    return args


def main() -> int:
    # Each part is imported as it runs: help, mistakes in usage and the GPU's counts need no peers.
    args, all_ran = parse_arguments(), True
    if args.rows or args.sweep or args.whole_step:
        from bench import cpu

        rows, rounds = [ALL_ROWS[name] for name in args.rows], args.rounds or TABLE_ROUNDS
        cpu.preload(rows)
        if args.prepare:
            all_ran = cpu.prepare(rows, args.cases, args.json, args.precisions)
        elif rows:
            places = args.cases, args.models, args.programs / "rnnc"
            all_ran = cpu.Benchmark(*places, rounds, args.json, args.resume, args.precisions).against_peers(rows)
    if args.ablation:
        from bench import ablation

        results = args.json.with_stem(f"{args.json.stem}-ablation")
        ablation.run(Rnnc([args.programs / "rnnc"]), args.rounds or ABLATION_ROUNDS, results)
    if args.whole_step:
        from bench import whole_step

        whole_step.run(args.rounds or TABLE_ROUNDS)
    if args.growth:
        growth.run(args.programs / "rnnc", args.rounds or TABLE_ROUNDS)
    if args.chart:
        from bench import chart

        chart.draw(args.from_json or args.json, args.chart)
    if args.sweep:
        from bench import sweep
        from bench.sweep_shapes import draw_shapes

        results = args.json.with_stem(f"{args.json.stem}-sweep")
        all_ran &= sweep.run(
            draw_shapes(args.sweep), partial(sweep.measure, rounds=args.rounds or SWEEP_ROUNDS), results
        )
    if args.gpu_counts is not None:
        tools = Tools(args.programs / "rnnc", args.programs / "gpusim", args.nvdisasm)
        gpu.GpuCounts(tools, args.json.with_stem(f"{args.json.stem}-gpu"), args.gpu_counts).run()
    return 0 if all_ran else 1


if __name__ == "__main__":
    command.run("tools/dev bench", main)
