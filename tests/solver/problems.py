"""Seeded random problems."""

import dataclasses
import itertools
import random

from snugfit.device import CPU, Device
from snugfit.solver import Bank, Buffer, Use

GPU = Device("cuda")
SHAPES = ("rectangles", "gaps", "stairs", "anything")


def small(seed):
    """A few buffers. The seed decides which kinds of constraint appear, so that they come both alone and together."""
    rng = random.Random(seed)
    shape = SHAPES[seed % len(SHAPES)]
    kinds = {kind for kind in ("align", "pin", "reserve", "inside", "banks", "tight") if rng.random() < 0.45}
    banks = [
        Bank(
            f"bank{index}",
            rng.randint(8, 24) if "tight" in kinds or index < count - 1 else None,
            alignment=rng.choice([1, 1, 2, 4]) if "align" in kinds else 1,
            reserved=tuple(_span(rng, 0, 16, 3) for _ in range(rng.randint(0, 2))) if "reserve" in kinds else (),
            device=GPU if index == 1 and count == 3 and rng.random() < 0.3 else CPU,
        )
        for count in [rng.randint(2, 3) if "banks" in kinds else 1]
        for index in range(count)
    ]
    buffers = []
    for index in range(rng.randint(3, 8)):
        size, (lower, upper) = rng.choice([0, *range(1, 8), *range(1, 8)]), _span(rng, 0, 7, 7)
        extra = {"traffic": rng.randint(0, 9), "device": rng.choice(banks).device}
        if "align" in kinds:
            extra["alignment"] = rng.choice([1, 1, 2, 3, 4])
        if "pin" in kinds and rng.random() < 0.2:
            extra["offset"] = rng.randint(0, 2) * 4 * extra.get("alignment", 1)
        if "banks" in kinds and rng.random() < 0.3:
            bank = rng.choice(banks)
            extra |= rng.choice([{"bank": bank.name, "device": bank.device}, {"not_in": (bank.name,)}])
        hosts = [buffer for buffer in buffers if buffer.size >= size]
        if "inside" in kinds and hosts and rng.random() < 0.3:
            host = rng.choice(hosts)
            extra |= {"inside": (host.id, rng.randint(0, host.size - size)), "device": host.device}
        if size and rng.random() < 0.6:
            extra["uses"] = _uses(rng, shape, size, lower, upper)
        buffers.append(Buffer(f"b{index}", size, lower, upper, **extra))
        if rng.random() < 0.1:
            buffers.append(dataclasses.replace(buffers[-1], id=f"twin{index}", offset=None))
    return buffers, banks


def snakes(seed):
    """Crowded, connected shapes with overhangs, for which dropping from above is claimed to miss no plan."""
    rng = random.Random(seed)
    buffers = []
    for index in range(rng.randint(5, 7)):
        size, (lower, upper) = rng.randint(2, 9), _span(rng, 0, 8, 6)
        spine = [rng.randrange(size) for _ in range(lower, upper + 1)]
        steps = enumerate(itertools.pairwise(spine), lower)
        uses = [Use(time, time + 1, min(ends), max(ends) + 1) for time, ends in steps]
        whole = rng.randrange(lower, upper)
        uses += [Use(whole, whole + 1, 0, size)] * (seed % 2)
        alignment = rng.choice([1, 1, 2]) if seed % 3 == 0 else 1
        buffers.append(Buffer(f"b{index}", size, lower, upper, uses=tuple(uses), alignment=alignment))
    return buffers, [Bank("memory")]


def tiling(seed, count, height=64, duration=64):
    """Buffers cut from one rectangle, so the optimum is `height` and leaves no byte free."""
    rng = random.Random(seed)
    floors, buffers = [0] * duration, []
    longest = max(2, height * duration // count)
    while (level := min(floors)) < height:
        lower = upper = floors.index(level)
        while upper < duration and floors[upper] == level:
            upper += 1
        upper = min(upper, lower + rng.randint(1, longest))
        size = min(height - level, rng.randint(1, 8))
        floors[lower:upper] = [level + size] * (upper - lower)
        buffers.append(Buffer(f"b{len(buffers)}", size, lower, upper))
    rng.shuffle(buffers)
    return buffers


def scattered(seed, count, **extra):
    rng = random.Random(seed)
    spans = [_span(rng, 0, count // 3, 30) for _ in range(count)]
    return [
        Buffer(f"b{i}", rng.randint(1, 40), *span, traffic=rng.randint(1, 99), **extra) for i, span in enumerate(spans)
    ]


def _span(rng, lowest, highest, longest):
    lower = rng.randrange(lowest, highest)
    return lower, rng.randint(lower + 1, min(highest, lower + longest))


def _uses(rng, shape, size, lower, upper):
    if shape == "gaps":
        return tuple(Use(*_span(rng, lower, upper, 2), 0, rng.randint(1, size)) for _ in range(2))
    if shape == "stairs":
        cut, turn = rng.randrange(size), rng.randint(lower, upper)
        filling = (Use(lower, upper, 0, cut + 1), Use(turn, upper, cut, size))
        draining = (Use(lower, turn, 0, cut + 1), Use(lower, upper, cut, size))
        return rng.choice([filling, draining])
    if shape == "anything":
        return tuple(Use(*_span(rng, lower, upper, 7), *_span(rng, 0, size, 3)) for _ in range(rng.randint(1, 3)))
    return ()
