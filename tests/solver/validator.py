"""A naive validator: paints every byte at every time. It shares nothing with the solver or its own check."""

from snugfit.solver import Use


def uses_of(buffer):
    return buffer.uses or (Use(buffer.lower, buffer.upper, 0, buffer.size),)


def root_of(buffer, by_id):
    while buffer.inside:
        buffer = by_id[buffer.inside[0]]
    return buffer.id


def validate(buffers, banks, solution):
    by_id = {buffer.id: buffer for buffer in buffers}
    by_name = {bank.name: bank for bank in banks}
    assert solution.placements.keys() == by_id.keys()
    heights = dict.fromkeys(by_name, 0)
    owners = {}
    for buffer in buffers:
        place = solution.placements[buffer.id]
        bank, end = by_name[place.bank], place.offset + buffer.size
        heights[bank.name] = max(heights[bank.name], end)
        assert place.offset >= 0 and (bank.capacity is None or end <= bank.capacity)
        assert place.offset % buffer.alignment == 0
        assert buffer.bank in (None, bank.name) and bank.name not in buffer.not_in and buffer.device == bank.device
        assert buffer.offset in (None, place.offset)
        assert not any(start <= byte < stop for byte in range(place.offset, end) for start, stop in bank.reserved)
        if buffer.inside:
            parent = solution.placements[buffer.inside[0]]
            assert (place.bank, place.offset) == (parent.bank, parent.offset + buffer.inside[1])
        else:
            assert place.offset % bank.alignment == 0
        root = root_of(buffer, by_id)
        for use in uses_of(buffer):
            for time in range(use.lower, use.upper):
                for byte in range(place.offset + use.start, place.offset + use.stop):
                    assert owners.setdefault((bank.name, time, byte), root) == root
    assert solution.heights == heights
    assert solution.bound <= sum(heights.values())
