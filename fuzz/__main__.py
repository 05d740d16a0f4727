"""Fuzz one reader with atheris: python -m fuzz KIND [CORPUS_FOLDER] [libFuzzer's options, such as -max_total_time=300]

KIND is pte, bpte, c, ptd, delegate, csv or target. A failing input is saved as crash-*, timeout-* or oom-*; give that
file in place of the folder to run it again.
"""

import importlib
import pkgutil
import random
import sys
import tempfile
from pathlib import Path

import atheris

_LIMITS = ["-timeout=30", "-rss_limit_mb=2048", "-max_len=65536"]


def main():
    with atheris.instrument_imports(include=["snugfit"]):
        import snugfit

        for module in pkgutil.walk_packages(snugfit.__path__, "snugfit."):
            if not module.name.startswith(("snugfit.__main__", "snugfit.runtime", "snugfit.export", "snugfit.api.run")):
                importlib.import_module(module.name)
    from . import checks, seeds
    from .mutate import mutate_program

    kinds = {
        "pte": (checks.check_program, seeds.programs),
        "bpte": (checks.check_wrapped, seeds.bundles),
        "c": (checks.check_wrapped, seeds.c_arrays),
        "ptd": (checks.check_weights, seeds.weights),
        "delegate": (checks.check_delegate, seeds.delegates),
        "csv": (checks.check_problem, seeds.problems),
        "target": (checks.check_target, seeds.targets),
    }
    if len(sys.argv) < 2 or sys.argv[1] not in kinds:
        sys.exit(__doc__)
    program, kind, *arguments = sys.argv
    check, sound = kinds[kind]

    def mutate(data, max_size, seed):
        by_field = mutate_program(data, random.Random(seed)) if kind == "pte" and seed % 4 else data
        return by_field[:max_size] if by_field != data else atheris.Mutate(data, max_size)

    with tempfile.TemporaryDirectory() as folder:
        for number, data in enumerate(sound()):
            Path(folder, str(number)).write_bytes(data)
        replaying = any(Path(argument).is_file() for argument in arguments)
        atheris.Setup([program, *_LIMITS, *arguments, *([] if replaying else [folder])], check, custom_mutator=mutate)
        atheris.Fuzz()


main()
