"""Options as the command line that gives them."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from snugfit.footprint.limits import shape_option
from snugfit.planner.options import Options
from snugfit.target import Target


@dataclass(frozen=True)
class Command:
    """What all the commands for one program have in common."""

    program: str
    output: str
    bare_output: str  # for a plan that a bundle's test cases may no longer fit
    words: tuple[str, ...]  # that name the target and the weights
    target_with: Callable[[str | None], Target]  # what those words give, with this --cpu too
    file_growth: int  # by default
    names_methods: bool = False  # in --max-shape

    @cached_property
    def target(self) -> Target:
        return self.target_with(None)

    def start(self, *, is_narrowed: bool = True, writes: bool = True) -> list[str]:
        output = ("-o", self.bare_output if is_narrowed else self.output) if writes else ()
        return ["snugfit", "plan", self.program, *output, *self.words]

    def of(self, options: Options) -> str:
        ignores_sizes = options.target.banks != self.target.banks
        is_narrowed = bool(options.int8_io or options.max_shapes or options.context)
        words = self.start(is_narrowed=is_narrowed, writes=not ignores_sizes)
        for flag, value in self._differences(options, ignores_sizes):
            words += [] if value is None or value is False else [flag] if value is True else [flag, str(value)]
        return shlex.join(words)

    def _differences(self, options: Options, ignores_sizes: bool) -> Iterator[tuple[str, object]]:
        target = options.target
        yield "--ignore-bank-sizes", ignores_sizes
        yield "--cpu", target.cpu != self.target.cpu and target.cpu
        yield "--share-arenas", target.share_arenas and not self.target.share_arenas
        yield "--scratch-in-arena", target.scratch_in_arena and not self.target.scratch_in_arena
        yield from (("--budget", options.budget), ("--smallest", options.smallest), ("--device", options.device))
        yield from (("--io-on-device", options.io_on_device), ("--keep-inputs", options.keep_inputs))
        yield from (("--offsets-only", options.offsets_only), ("--no-new-operators", not options.new_operators))
        yield from (("--skip", name) for name in sorted(options.skip))
        yield from (("--overlap", options.overlap), ("--int8-io", options.int8_io))
        yield "--fill-fast-bank", options.fill_fast_bank
        yield from (("--max-shape", shape_option(bound, named=self.names_methods)) for bound in options.max_shapes)
        yield "--context", options.context
        yield "--max-file-growth", options.file_growth != self.file_growth and options.file_growth
