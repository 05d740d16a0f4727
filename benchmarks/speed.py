"""CPU time of planning, beside another snugfit in the same run.

    python -m benchmarks.speed FOLDER [NAME ...] --beside PYTHON [--only programs|scaling|proof]

Run it from the repository's root, on Linux. FOLDER is what models.py wrote; NAME.toml beside a program is its target.
PYTHON has the other snugfit. Each figure comes from a process of its own, and leaves imports out.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import scalable

MODES = {"plan": False, "--smallest": True}
_LONG_SECONDS = 8
# Both collect garbage as the command does. The child reports its own peak: getrusage would count this process's too.
_MEASURED = """
import gc, json, signal, sys, time
import snugfit

name, limit, options = json.loads(sys.argv[1])
verb = getattr(snugfit, name)
gc.set_threshold(200_000, 20, 50)
signal.setitimer(signal.ITIMER_PROF, limit)
started = time.process_time()
result = verb(**options)
seconds = time.process_time() - started
signal.setitimer(signal.ITIMER_PROF, 0)
figures = {"seconds": seconds, "peak": 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])}
if name == "plan":
    figures |= {"ram": result.after.ram, "regions": len(result.regions), "warnings": result.warnings}
elif not result.ok:
    sys.exit(f"the verdict is {result.verdict}")
print(json.dumps(figures))
"""


@dataclass(frozen=True)
class Run:
    """Without a `peak` it did not finish, and `seconds` is a lower bound."""

    seconds: float
    peak: int | None = None
    ram: int | None = None
    regions: int = 0
    failed: bool = False

    @property
    def finished(self):
        return self.peak is not None

    @property
    def time(self):
        return "failed" if self.failed else f"{self.seconds:.2f}" if self.finished else f"> {self.seconds:g}"


@dataclass(frozen=True)
class Snugfit:
    name: str
    python: tuple[str, ...]
    limit: float  # in CPU seconds
    rounds: int = 1

    def measure(self, verb, **options):
        """The best of its rounds. A run that takes long evens out the machine's noise by itself."""
        runs = [self._once(verb, options)]
        while len(runs) < self.rounds and runs[-1].finished and sum(run.seconds for run in runs) < _LONG_SECONDS:
            runs.append(self._once(verb, options))
        return min(runs, key=lambda run: run.seconds)

    def _once(self, verb, options):
        job = json.dumps([verb, self.limit, options], default=str)
        done = subprocess.run([*self.python, "-c", _MEASURED, job], capture_output=True, text=True, check=False)
        if done.returncode == -signal.SIGPROF:
            return Run(self.limit)
        figures = {"seconds": 0, "failed": True} if done.returncode else json.loads(done.stdout.splitlines()[-1])
        remarks = [f"exit code {done.returncode}", *done.stderr.splitlines()[-1:]] if done.returncode else []
        for remark in figures.pop("warnings", remarks):
            print(f"{self.name}, {verb} of {options['program'].stem}: {remark}", file=sys.stderr)
        return Run(**figures)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print(f"|---|{'--:|' * (len(cells) - 1)}")


def count(number):
    return "" if number is None else f"{number:,}"


def time_ratio(top, bottom):
    if top.failed or not bottom.finished:
        return ""
    return f"{'' if top.finished else '> '}{top.seconds / bottom.seconds:.2f}"


def programs(pair, paths):
    for mode, smallest in MODES.items():
        heading(f"`{mode}`", "Other, s", "This, s", "Times as fast", "Other's RAM", "This one's", "Ratio")
        complete = []
        for path in paths:
            target = path.with_suffix(".toml") if path.with_suffix(".toml").exists() else None
            other, this = (each.measure("plan", program=path, smallest=smallest, target=target) for each in pair)
            ratio = ""
            if other.finished and this.finished:
                complete.append((other, this))
                ratio = f"{this.ram / other.ram:.3f}"
            times = (other.time, this.time, time_ratio(other, this))
            row(f"`{path.stem}`", *times, count(other.ram), count(this.ram), ratio)
        for name, summary in (("Total", sum), ("Geometric mean", statistics.geometric_mean)) if complete else ():
            sides = list(zip(*complete, strict=True))
            slow, fast = (summary(run.seconds for run in side) for side in sides)
            old, new = (round(summary(run.ram for run in side)) for side in sides)
            times = (f"{slow:.2f}", f"{fast:.2f}", f"{slow / fast:.2f}")
            row(f"{name} of {len(complete)}", *times, count(old), count(new), f"{new / old:.3f}")


def scaling(pair, folder, scale):
    sides = (f"{each.name} {what}" for each in pair for what in ("at n, s", "at 10 n", "growth", "RAM at 10 n"))
    heading("Program", "n", "Mode", *sides)
    for build, usual in scalable.FAMILIES.items():
        size = max(round(usual * scale), 4)
        paths = {n: folder / f"{build.__name__}_{n}.pte" for n in (size, 10 * size)}
        for n, path in paths.items():
            path.write_bytes(build(n))
        for mode, smallest in MODES.items():
            cells = []
            for each in pair:
                small = each.measure("plan", program=paths[size], smallest=smallest)
                large = each.measure("plan", program=paths[10 * size], smallest=smallest) if small.finished else small
                cells += [small.time, large.time, time_ratio(large, small), count(large.ram)]
            row(build.__name__, count(size), f"`{mode}`", *cells)


def proof(pair, folder, scale):
    """Each proves its own plan."""
    mebibytes = max(round(640 * scale), 1)
    original, planned = folder / "large_tensor.pte", folder / "large_tensor.fit.pte"
    original.write_bytes(scalable.large_tensor(mebibytes))
    heading(f"A tensor of {mebibytes} MiB", "Regions cut", "`--smallest`, s", "Peak, MB", "`verify`, s", "Peak, MB")
    for each in pair:
        plan = each.measure("plan", program=original, output=planned, smallest=True, max_file_growth="16MiB")
        runs = [plan, each.measure("verify", program=planned, against=original) if plan.finished else plan]
        cells = (cell for run in runs for cell in (run.time, count(run.peak and run.peak // 10**6)))
        row(each.name, count(plan.regions), *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every program in the folder")
    parser.add_argument("--beside", required=True, metavar="PYTHON")
    parser.add_argument("--only", choices=["programs", "scaling", "proof"])
    parser.add_argument("--limit", type=float, default=300, metavar="SECONDS", help="of CPU time, for each run")
    parser.add_argument("--peer-limit", type=float, default=70, metavar="SECONDS", help="the other's, when scaling")
    parser.add_argument("--rounds", type=int, default=3, help="of each short run; the best counts")
    parser.add_argument("--scale", type=float, default=1, help="of the generated programs; 0.05 is a quick trial")
    arguments = parser.parse_intermixed_args()
    paths = [arguments.folder / f"{name}.pte" for name in arguments.names] or sorted(arguments.folder.glob("*.pte"))
    this = Snugfit("This", (sys.executable,), arguments.limit, arguments.rounds)
    other = replace(this, name="Other", python=(arguments.beside, "-E"))  # PYTHONPATH may lead to this snugfit
    pair = other, this
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only in (None, "programs"):
            programs(pair, paths)
        if arguments.only in (None, "scaling"):
            scaling((replace(other, limit=arguments.peer_limit), this), Path(folder), arguments.scale)
        if arguments.only in (None, "proof"):
            proof(pair, Path(folder), arguments.scale)


if __name__ == "__main__":
    main()
