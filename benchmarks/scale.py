"""How `snugfit plan` scales with instructions and weights. Each row is one whole process: read, plan, prove, write.

    python -m benchmarks.scale [MODEL.pte ...] [--only instructions|weights] [--folder ROOM_FOR_11_GiB]

Run it from the repository's root, on Linux. Each MODEL.pte is timed as it is, and as ten copies of its first method
run one after the other.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from snugfit.files import atomic_write
from snugfit.formats import program as p
from snugfit.formats.blob import CHUNK, Computed
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.sizes import align_up
from tests.support.builder import Builder

MIB, GIB = 2**20, 2**30
# The child reports its own peak: getrusage would count what this process held when it forked.
_MEASURED = """
import atexit, time
atexit.register(lambda: print(time.process_time(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
from snugfit.cli import main
main()
"""


def repeated(program, times):
    """Each copy has its own state, values and outputs. All share the weights, the inputs and the other bytes."""
    method = program.methods[0]
    calls, lasting = method.chains[0].instructions, _lasting_blocks(method)
    values, instructions, outputs, end = [], [], [], method.arena_sizes[1]
    for _ in range(times):

        def renumbered(indices, shift=len(values)):  # noqa: B008
            return tuple(index if index < 0 or index in method.inputs else index + shift for index in indices)

        own = [replace(v, items=renumbered(v.items)) if isinstance(v, p.IndexList) else v for v in method.values]
        for block in lasting:
            for index in block:
                own[index] = replace(own[index], allocation=p.Allocation(1, end))
            end += align_up(own[block[0]].nbytes, 16)
        values += own
        instructions += (replace(call, args=renumbered(call.args)) for call in calls)
        outputs += renumbered(method.outputs)
    longer = replace(method, values=tuple(values), outputs=tuple(outputs), chains=(p.Chain(tuple(instructions)),))
    return replace(program, methods=(replace(longer, arena_sizes=(0, end)),))


def _lasting_blocks(method):
    """The values that name each output, and each piece of state: the exporter updates that with copy_."""
    at = defaultdict(list)
    for index, value in enumerate(method.values):
        at[getattr(value, "allocation", None)].append(index)
    calls = method.chains[0].instructions
    states = [call.args[0] for call in calls if method.operators[call.operator].name == "aten::copy_"]
    return [at[method.values[index].allocation] for index in states] + [[index] for index in method.outputs]


def linear_layers(count, width):
    """Each layer's weight is `width` squared floats, and is transposed at run time as the exporter leaves it."""
    b, size = Builder(), 4 * width * width
    x = b.input([1, width])
    for layer in range(count):
        weight = b.tensor([width, width], planned=False, data_index=layer + 1)
        x = b.op("relu.out", b.op("mm.out", x, b.op("permute_copy.out", weight, [1, 0])))
    noise = Computed(count * size, lambda: [os.urandom(CHUNK)] * (count * size // CHUNK))
    return p.Program((b.method(x),), (noise,), p.Subsegments(0, (0, *range(0, count * size, size))))


def huge_activations():
    """Four tensors of 3 GiB are live at once, so offsets pass 4 GiB before and after planning."""
    b = Builder(reuse=False)
    x = b.input([3, GIB // 4])
    return p.Program((b.method(*(b.op("neg.out", b.op("flip.out", x, [dim])) for dim in (0, 1, -1))),))


def measure(label, program, folder):
    """Print a row, and return the CPU seconds."""
    source, output = folder / "model.pte", folder / "planned.pte"
    if isinstance(program, Path):
        source = program
    else:
        with atomic_write(source) as file:
            file.writelines(encode_program(program).chunks())
    started = time.monotonic()
    command = [sys.executable, "-c", _MEASURED, "plan", source, "-o", output]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode or "warning" in done.stderr:
        sys.exit(f"{label}: {done.stderr}")
    wall = time.monotonic() - started
    cpu, peak_kib = map(float, done.stdout.split()[-2:])
    before, after = read_program(source).methods[0], read_program(output).methods[0]
    print(
        f"| {label} | {len(before.chains[0].instructions):,} | {source.stat().st_size / MIB:,.0f} "
        f"| {sum(before.arena_sizes) / MIB:,.1f} | {sum(after.arena_sizes) / MIB:,.1f} "
        f"| {cpu:.1f} | {wall:.1f} | {peak_kib * 1024 / 1e6:.0f} |",
        flush=True,
    )
    output.unlink()
    return cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL.pte", help="one arena, and no control flow")
    parser.add_argument("--only", choices=["instructions", "weights"])
    parser.add_argument("--folder", help="where to write the programs")
    arguments = parser.parse_args()
    print("| Program | Instructions | File, MiB | Arena before, MiB | After | CPU, s | Wall, s | Peak memory, MB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = Path(name)
        for model in arguments.models if arguments.only != "weights" else ():
            measure(model.stem, model, folder)
            measure(f"{model.stem}, ten times", repeated(read_program(model), 10), folder)
        if arguments.only != "instructions":
            measure("offsets beyond 4 GiB", huge_activations(), folder)
            measure("80 weights of 64 MiB", linear_layers(80, 4096), folder)
            measure("5 weights of 1 GiB", linear_layers(5, 16384), folder)


if __name__ == "__main__":
    main()
