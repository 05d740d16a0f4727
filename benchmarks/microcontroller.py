"""RAM of int8 programs on a 32-bit Cortex-M, option by option: python benchmarks/microcontroller.py FILE..."""

import argparse
from pathlib import Path

import snugfit

STEPS = {
    "`plan`": {},
    "`--smallest`": {"smallest": True},
    "`--overlap --int8-io`": {"overlap": True, "int8_io": True},
    "All three": {"smallest": True, "overlap": True, "int8_io": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--cpu", default="cortex-m55")
    arguments = parser.parse_args()
    print(f"| Program | Stock | {' | '.join(STEPS)} |\n|---|{'--:|' * (len(STEPS) + 1)}")
    for file in arguments.files:
        results = [snugfit.plan(file, cpu=arguments.cpu, pointer_bits=32, **options) for options in STEPS.values()]
        sizes = (results[0].before.ram, *(result.after.ram for result in results))
        print(f"| `{file.stem}` | {' | '.join(f'{size:,}' for size in sizes)} |")


if __name__ == "__main__":
    main()
