"""Plan small programs with a release: python -m tests.versions.make_planned PATH_OF_ITS_SNUGFIT_COMMAND

Do it once for each release, and never again: the files stand for those that its users have stored.
"""

import subprocess
import sys
from pathlib import Path

from tests.support.builder import Builder, Data, floats

PLANNED = Path(__file__).parent / "planned"
BANKS = """\
pointer_bits = 32
method_allocator = "sram"

[[bank]]
name = "dtcm"
size = "3KiB"
alignment = 32
reserved = [[0, 256]]

[[bank]]
name = "sram"
size = "64KiB"

[[pin]]
match = "input:0"
bank = "dtcm"
offset = 512

[[pin]]
match = "output:0"
not_in = ["dtcm"]
"""


def plain():
    """Something for folding, aliasing and in-place operators to do."""
    b = Builder()
    x = b.input([16, 16])
    weight = b.op("permute_copy.out", b.constant(floats(16, 16)), [1, 0])
    hidden = b.op("relu.out", b.op("mm.out", x, weight))
    joined = b.op("cat.out", [b.op("add.out", hidden, x, 1), b.op("neg.out", hidden)], 0, out=[32, 16])
    return b.build(b.op("tanh.out", joined))


def cut():
    b = Builder()
    x = b.input([1, 2, 32, 32])
    for old, new in ((2, 32), (32, 2)):
        weight = b.constant(floats(new, old, 3, 3) / 8)
        x = b.op("convolution.out", x, weight, None, [1, 1], [1, 1], [1, 1], False, [0], 1, out=[1, new, 32, 32])
        x = b.op("relu.out", x)
    return b.build(x)


def state():
    """Each state lies beyond the other tensors of both methods, as shared arenas need."""
    data, methods = Data(), []
    for name, operator, offset in (("forward", "add.out", 1024), ("drain", "sub.out", 1280)):
        b = Builder(name, data=data)
        total = b.state([64], initial=floats(64), name=f"{name}_total", at=offset)
        updated = b.op(operator, total, b.op("relu.out", b.input([64])), 1)
        b.assign(total, updated)
        methods.append(b.method(b.op("neg.out", updated)))
    return data.encode(methods)


CASES = {
    "plain": (plain, "pointer_bits = 64\n", []),
    "cut": (cut, "pointer_bits = 32\n", ["--smallest", "--max-file-growth", "16KiB"]),
    "state": (state, "share_arenas = true\n", []),
    "banks": (plain, BANKS, []),
}


def main(command):
    folder = PLANNED / subprocess.check_output([command, "--version"], text=True).split()[-1]
    folder.mkdir(parents=True)
    for name, (build, target, options) in CASES.items():
        (folder / f"{name}.pte").write_bytes(build())
        (folder / f"{name}.toml").write_text(target)
        files = [f"{name}.pte", "-o", f"{name}.fit.pte", "--target", f"{name}.toml", "--map", f"{name}.map.json"]
        subprocess.run([command, "plan", *files, *options], cwd=folder, env={}, check=True)


if __name__ == "__main__":
    main(sys.argv[1])
