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
    tiles = enumerate(_tiles(rng, count, height, duration))
    buffers = [Buffer(f"b{index}", tile.stop - tile.start, tile.lower, tile.upper) for index, tile in tiles]
    rng.shuffle(buffers)
    return buffers


def planted(seed):
    """Tilings of one to three banks, with every kind of constraint read off them. Returns that plan's traffic too."""
    rng = random.Random(seed)
    kinds = {kind for kind in ("align", "pin", "reserve", "join", "inside") if rng.random() < 0.5}
    unit, count = rng.choice([1, 4, 6]), rng.choice([1, 1, 2, 3])
    buffers, banks, traffic = [], [], []
    for name in map("bank{}".format, range(count)):
        height, alignment = rng.randint(6, 24), unit if "align" in kinds else 1
        tiles = _tiles(rng, rng.randint(6, 60) // count, height, rng.randint(4, 16))
        cut, skipped = rng.choice(tiles).start, rng.randint(1, 3) if "reserve" in kinds else 0
        if any(tile.start < cut < tile.stop for tile in tiles):
            cut = 0
        first = len(buffers)
        while tiles:
            joined = [tiles.pop()]
            if "join" in kinds and tiles and (tiles[-1].start < cut) == (joined[0].start < cut) and rng.random() < 0.4:
                joined.append(tiles.pop())
            bottom = min(tile.start for tile in joined)
            offset = (bottom + skipped * (bottom >= cut)) * unit
            uses = [
                Use(t.lower, t.upper, (t.start - bottom) * unit, (t.stop - bottom) * unit - rng.randrange(alignment))
                for t in joined
            ]
            extra = {"traffic": rng.randint(0, 9), "uses": tuple(uses)}
            if "align" in kinds:
                extra["alignment"] = rng.choice([step for step in (1, 2, 3, 4, 8, 16) if offset % step == 0])
            if "pin" in kinds and rng.random() < 0.25:
                extra |= rng.choice([{"offset": offset}, {"bank": name}, {"offset": offset, "bank": name}])
            lifetime = min(use.lower for use in uses), max(use.upper for use in uses)
            parent = Buffer(f"b{len(buffers)}", max(use.stop for use in uses), *lifetime, **extra)
            buffers.append(parent)
            if "inside" in kinds and len(uses) > 1:
                buffers[-1], own = dataclasses.replace(parent, uses=(uses[0],)), uses[1]
                inside = (parent.id, own.start)
                buffers.append(Buffer(f"{parent.id}.part", own.stop - own.start, own.lower, own.upper, inside=inside))
        reserved = ((cut * unit, (cut + skipped) * unit),)
        banks.append(Bank(name, (height + skipped) * unit, alignment=alignment, reserved=reserved))
        traffic.append(sum(buffer.traffic for buffer in buffers[first:]))
    return buffers, banks, traffic


def scattered(seed, count, **extra):
    rng = random.Random(seed)
    spans = [_span(rng, 0, count // 3, 30) for _ in range(count)]
    return [
        Buffer(f"b{i}", rng.randint(1, 40), *span, traffic=rng.randint(1, 99), **extra) for i, span in enumerate(spans)
    ]


def _tiles(rng, count, height, duration):
    floors, tiles = [0] * duration, []
    longest = max(2, height * duration // count)
    while (level := min(floors)) < height:
        lower = upper = floors.index(level)
        while upper < duration and floors[upper] == level:
            upper += 1
        upper = min(upper, lower + rng.randint(1, longest))
        top = min(height, level + rng.randint(1, 8))
        floors[lower:upper] = [top] * (upper - lower)
        tiles.append(Use(lower, upper, level, top))
    return tiles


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
