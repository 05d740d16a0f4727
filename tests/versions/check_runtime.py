"""Try the in-place rules and random programs on the installed ExecuTorch release, which may be an old one.

Run from the repository's root, with pytest installed too:  python -m tests.versions.check_runtime
Old kernels abort on what they do not support, so cases run in a child process that is started again when it dies.
"""

import multiprocessing
import sys
from functools import partial

import torch
from executorch.runtime import Runtime

import snugfit
from snugfit.ops.table import SIGNATURES
from tests.ops import test_in_place as in_place
from tests.support.random_programs import random_program, seeds
from tests.support.stock import bits

FORK = multiprocessing.get_context("fork")
position, runs, same, failed = (FORK.RawValue("i") for _ in range(4))


def run(file, calls):
    runs.value += 1
    program = Runtime.get().load_program(file)
    method = program.load_method("forward")
    return [[output.clone() for output in method.execute(call)] for call in calls]


def kernel(name, args, operand):
    return in_place.apart_and_in_place(name, args, operand, offset=args[operand].element_size())


def program(seed):
    file, calls = random_program(seed)
    return bits(run(file, calls)), bits(run(snugfit.plan(file, max_file_growth="1000%").to_bytes(), calls))


def work(cases):
    while position.value < len(cases):
        runs.value = 0
        if pair := cases[position.value][1]():
            assert pair[0] == pair[1]
            same.value += 1
        position.value += 1


def check(title, cases):
    """A case whose first run fails is one that the release does not support."""
    position.value = same.value = 0
    while position.value < len(cases):
        child = FORK.Process(target=work, args=(cases,))
        child.start()
        child.join()
        if child.exitcode and runs.value != 1:
            print(f"FAILED: {cases[position.value][0]}", flush=True)
            failed.value += 1
        position.value += 1
    print(f"{title}: {same.value} of {len(cases)} ran and kept their bits", flush=True)


def main():
    torch.set_num_threads(1)
    in_place.run_stock = run
    kernels = [
        (f"{name} on argument {operand}, variant {number}", partial(kernel, name, args, operand))
        for name in in_place.IN_PLACE
        if not SIGNATURES[name].portable_only
        for number, args in enumerate(in_place.variants(name))
        for operand in SIGNATURES[name].in_place
    ]
    check("calls in place", kernels)
    snugfit.plan(random_program(0)[0])  # so that no child has to import the planner
    check("random programs", [(f"seed {seed}", partial(program, seed)) for seed in seeds(150)])
    sys.exit(bool(failed.value))


if __name__ == "__main__":
    main()
