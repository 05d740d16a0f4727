"""A model, byte by byte, of the order in which each Cortex-M kernel reads its operand and writes its result.

A path is a sequence of steps. Each reads some bytes of the operand, and then writes some of the result.
It shares nothing with the planner's formula or the verifier's rule, and is held to the table in measured.py.
"""

import numpy as np

_CHANNELS_IN_A_PASS = 124


class Accesses:
    def __init__(self, call, cpu):
        self.last_read, self.first_write = np.full(call.operand_bytes, -1), np.full(call.result_bytes, np.inf)
        for time, (read, written) in enumerate(_steps(call, cpu)):
            self.last_read[read] = time
            self.first_write[written] = np.minimum(self.first_write[written], time)
        assert np.isfinite(self.first_write).all()

    def is_safe(self, distance):
        """With the result so many bytes below the operand, is no shared byte read once it has been written?"""
        reads, writes = self.last_read[max(-distance, 0) :], self.first_write[max(distance, 0) :]
        return bool((reads[: len(writes)] <= writes[: len(reads)]).all())


def path_of(call, cpu):
    helium = {"cortex-m55": True, "cortex-m4": False}[cpu]
    if call.layer is None:
        return call.operator
    layer = call.layer
    if "pool" in layer.kind:
        return layer.kind
    if layer.kind == "depthwise_conv2d" and not (helium and layer.channels_in == 1 < layer.channels_out):
        if layer.channels_in != layer.channels_out or layer.dilation != (1, 1):
            return "depthwise, generic"
        is_3x3 = not helium and layer.kernel == (3, 3) and max(layer.padding) <= 1
        return "depthwise, 3x3" if is_3x3 else "depthwise, optimized"
    if layer.groups > 1:
        return "grouped"
    if (layer.kernel, layer.padding, layer.dilation) == ((1, 1), (0, 0), (1, 1)):
        return "1x1" if layer.stride == (1, 1) else "1x1, strided"
    is_one_row = call.rows == layer.kernel[0] == layer.dilation[1] == 1
    if helium and is_one_row and layer.stride[1] * layer.channels_in % 4 == 0:
        assert layer.stride[1] == 1, "the kernel itself is wrong here"
        return "1xN" if call.counts[1] >= 2 * layer.padding[1] else "general"
    return "general"


def _steps(call, cpu):
    path, helium = path_of(call, cpu), cpu == "cortex-m55"
    return _elementwise(call, helium) if call.layer is None else _PATHS[path](_Image(call), helium)


def _chunks(items, size, *, tail=None):
    """What is left over comes `tail` at a time, or else all at once."""
    whole = len(items) - len(items) % size
    yield from (items[at : at + size] for at in range(0, whole, size))
    yield from (items[at : at + (tail or size)] for at in range(whole, len(items), tail or size))


def _elementwise(call, helium):
    operand, result = (np.arange(size).reshape(call.elements, -1) for size in (call.operand_bytes, call.result_bytes))
    if call.operator in ("quantized_add", "quantized_mul"):
        lanes, tail = 4, None if helium else 1
    else:
        lanes, tail = 16 if helium else 1, 1
    for elements in _chunks(np.arange(call.elements), lanes, tail=tail):
        yield operand[elements], result[elements]


class _Image:
    def __init__(self, call):
        self.layer, self.width = call.layer, call.counts[1]
        self.operand = np.arange(call.operand_bytes).reshape(-1, call.layer.channels_in)
        self.result = np.arange(call.result_bytes).reshape(-1, call.layer.channels_out)
        self.pixels, self.channels = map(np.arange, self.result.shape)
        rows, columns = self._taps(0, call.rows, call.counts[0]), self._taps(1, call.columns, self.width)
        self.windows = [[y * call.columns + x for y in ys for x in xs] for ys in rows for xs in columns]

    def _taps(self, axis, size, count):
        starts = np.arange(count) * self.layer.stride[axis] - self.layer.padding[axis]
        taps = starts[:, None] + np.arange(self.layer.kernel[axis]) * self.layer.dilation[axis]
        return [[index for index in window if 0 <= index < size] for window in taps.tolist()]

    def step(self, pixels, made=slice(None), read=slice(None)):
        """These pixels get the channels `made`, from the channels `read` of all that their windows cover."""
        covered = [source for pixel in pixels for source in self.windows[pixel]]
        return self.operand[covered][:, read], self.result[pixels][:, made]


def _general(image, helium):
    groups = image.layer.groups
    sources = np.split(np.arange(image.layer.channels_in), groups)
    for read, made in zip(sources, np.split(image.channels, groups), strict=True):
        for pixels in _chunks(image.pixels, 4 if helium else 2):
            yield image.step(pixels, made, read)


def _product(image, helium, pixels):
    """A matrix product that reads the operand where it lies, again for every channel of the result."""
    if helium:
        for some in _chunks(pixels, 4, tail=1):
            for made in _chunks(image.channels, 1 if len(some) == 4 else 4):
                yield image.step(some, made)
    else:
        for made in _chunks(image.channels, 2):
            for some in _chunks(pixels, len(made)):
                yield image.step(some, made)


def _pointwise(image, helium):
    return _product(image, helium, image.pixels)


def _strided_pointwise(image, helium):
    for row in _chunks(image.pixels, image.width):
        yield from _product(image, helium, row)


def _one_row(image, helium):
    padding = image.layer.padding[1]
    left, middle, right = np.split(image.pixels, [padding, image.width - padding])
    yield image.step(left)
    yield from _product(image, helium, middle)
    yield image.step(right)


def _optimized_depthwise(image, helium):
    for channels in _chunks(image.channels, _CHANNELS_IN_A_PASS) if helium else [image.channels]:
        for pixels in _chunks(image.pixels, 4 if helium else 1):
            yield image.step(pixels, channels, channels)


def _pixel_by_pixel(image, lanes, tail=None):
    multiplier = image.layer.channels_out // image.layer.channels_in
    for pixel in image.pixels:
        for made in _chunks(image.channels, lanes, tail=tail):
            yield image.step([pixel], made, made // multiplier)


def _generic_depthwise(image, _):
    layer = image.layer
    in_fours = layer.channels_out // layer.channels_in % 4 == 0 and layer.dilation == (1, 1)
    return _pixel_by_pixel(image, 4 if in_fours else 1)


def _max_pool(image, helium):
    """The running maximum is kept in the result."""
    for pixel, window in enumerate(image.windows):
        for source in window:
            for channels in _chunks(image.channels, 16) if helium else _chunks(image.channels, 4, tail=1):
                yield image.operand[source, channels], image.result[pixel, channels]


_PATHS = {
    "general": _general,
    "grouped": _general,
    "1x1": _pointwise,
    "1x1, strided": _strided_pointwise,
    "1xN": _one_row,
    "depthwise, optimized": _optimized_depthwise,
    "depthwise, 3x3": lambda image, _: _pixel_by_pixel(image, 4, tail=1),
    "depthwise, generic": _generic_depthwise,
    "max_pool2d": _max_pool,
    "avg_pool2d": lambda image, helium: _pixel_by_pixel(image, 16 if helium else len(image.channels)),
}
