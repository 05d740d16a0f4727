"""Fuzz one reader with atheris: python -m fuzz KIND [CORPUS_FOLDER] [libFuzzer's options, such as -runs=100000]

KIND is pte, bpte, c, ptd, delegate, csv or target. A failing input is saved as crash-*, timeout-* or oom-*; give that
file in place of the folder to run it again, through every verb.
"""

import argparse
import importlib.util
import random
import sys
import tempfile
import traceback
import zlib
from pathlib import Path

import atheris

_LIMITS = ["-timeout=60", "-rss_limit_mb=2048", "-max_len=65536", "-mutate_depth=1", "-entropic_scale_per_exec_time=1"]
_TALLY_EVERY = 5000
# Only what every input can reach guides the search. Coverage of a verb that few are given to would reward luck.
_GUIDES = ("formats", "footprint.xnnpack", "footprint.ethos_u", "footprint.payloads", "target", "solver")


def _arguments():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__, allow_abbrev=False)
    parser.add_argument("kind", choices=["pte", "bpte", "c", "ptd", "delegate", "csv", "target"])
    parser.add_argument("--report", type=int, default=10, metavar="N", help="estimate and verify one input in N")
    parser.add_argument("--plan", type=int, default=100, metavar="N", help="give one input in N to every verb")
    parser.add_argument("--keep-going", action="store_true", help="save one input for each line that raises, and go on")
    return parser.parse_known_args()


def _import_instrumented():
    folder = Path(importlib.util.find_spec("snugfit").origin).parent
    names = {".".join(path.relative_to(folder.parent).with_suffix("").parts) for path in folder.rglob("*.py")}
    names = {name.removesuffix(".__init__") for name in names}
    guides = {name for name in names if name.removeprefix("snugfit.").startswith(_GUIDES)}
    with atheris.instrument_imports(include=["snugfit"], exclude=sorted(names - guides)):
        for name in sorted(guides):
            importlib.import_module(name)


def _save_once(data, error, seen):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
    if place not in seen:
        seen.add(place)
        traceback.print_exception(error)
        Path(f"crash-{place}").write_bytes(data)


def main():
    options, rest = _arguments()
    _import_instrumented()
    from . import checks, mutate, seeds

    check, sound, by_field = {
        "pte": (checks.check_program, seeds.programs, mutate.mutate_program),
        "bpte": (checks.check_wrapped, seeds.bundles, mutate.mutate_bundle),
        "c": (checks.check_wrapped, seeds.c_arrays, mutate.mutate_c),
        "ptd": (checks.check_weights, seeds.weights, mutate.mutate_bytes),
        "delegate": (checks.check_delegate, seeds.delegates, mutate.mutate_delegate),
        "csv": (checks.check_problem, seeds.problems, mutate.mutate_bytes),
        "target": (checks.check_target, seeds.targets, mutate.mutate_bytes),
    }[options.kind]
    starts = sound()
    replaying, seen = any(Path(argument).is_file() for argument in rest), set()

    def run(data):
        draw = zlib.adler32(data) + zlib.crc32(data)  # apart from the draw that chooses the verbs' options
        depth = checks.REPORT if draw % options.report == 0 else checks.READ
        checks.tally["runs"] += 1
        try:
            check(data, depth=checks.PLAN if replaying or draw % options.plan == 0 else depth)
        except Exception as error:
            if not options.keep_going:
                raise
            _save_once(data, error, seen)
        if checks.tally["runs"] % _TALLY_EVERY == 0:
            print("reached:", dict(checks.tally), file=sys.stderr)

    def mutated(data, max_size, seed):
        draw = random.Random(seed)
        if seed % 4 == 0:
            return atheris.Mutate(data, max_size)
        # Much of a corpus is inputs that the reader refuses, which more damage seldom mends.
        changed = by_field(data, draw) if seed % 2 else data
        return (by_field(draw.choice(starts), draw) if changed == data else changed)[:max_size]

    with tempfile.TemporaryDirectory() as folder:
        for number, data in enumerate(starts):
            Path(folder, str(number)).write_bytes(data)
        atheris.Setup([sys.argv[0], *_LIMITS, *rest, *([] if replaying else [folder])], run, custom_mutator=mutated)
        atheris.Fuzz()


main()
