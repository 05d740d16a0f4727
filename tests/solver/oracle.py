"""The optimum of a small problem, from CP-SAT."""

import itertools

from ortools.sat.python import cp_model

from tests.solver.validator import root_of, uses_of


def best(buffers, banks):
    """None if there is no plan. Else the traffic by bank, and the lowest sum of heights of any plan."""
    model, chosen, heights = _model(buffers, banks)
    lowest = _optimum(model, sum(heights))
    if lowest is None:
        return None
    traffic = {}
    for bank in banks:
        total = sum(buffer.traffic * chosen[buffer.id, bank.name] for buffer in buffers)
        traffic[bank.name] = -_optimum(model, -total) if len(banks) > 1 else sum(b.traffic for b in buffers)
        model.add(total == traffic[bank.name])
    return traffic, lowest


def _optimum(model, cost):
    model.minimize(cost)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    status = solver.solve(model)
    assert status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    return round(solver.objective_value) if status == cp_model.OPTIMAL else None


def _model(buffers, banks, limit=400):
    model = cp_model.CpModel()
    by_id = {buffer.id: buffer for buffer in buffers}
    offset = {buffer.id: model.new_int_var(0, limit, "") for buffer in buffers}
    chosen = {(buffer.id, bank.name): model.new_bool_var("") for buffer in buffers for bank in banks}
    heights = [model.new_int_var(0, limit if bank.capacity is None else bank.capacity, "") for bank in banks]

    def either(first, second, conditions):
        switch = model.new_bool_var("")
        model.add(first).only_enforce_if([switch, *conditions])
        model.add(second).only_enforce_if([~switch, *conditions])

    for buffer in buffers:
        at = offset[buffer.id]
        model.add_exactly_one(chosen[buffer.id, bank.name] for bank in banks)
        model.add(at == buffer.alignment * model.new_int_var(0, limit, ""))
        if buffer.offset is not None:
            model.add(at == buffer.offset)
        if buffer.inside:
            model.add(at == offset[buffer.inside[0]] + buffer.inside[1])
        for bank, height in zip(banks, heights, strict=True):
            here = chosen[buffer.id, bank.name]
            if buffer.bank not in (None, bank.name) or bank.name in buffer.not_in or buffer.device != bank.device:
                model.add(here == 0)
            model.add(at + buffer.size <= height).only_enforce_if(here)
            if buffer.inside:
                model.add(here == chosen[buffer.inside[0], bank.name])
            else:
                model.add(at == bank.alignment * model.new_int_var(0, limit, "")).only_enforce_if(here)
            for start, stop in bank.reserved:
                if buffer.size and start < stop:
                    either(at + buffer.size <= start, at >= stop, [here])
    for a, b in itertools.combinations(buffers, 2):
        if root_of(a, by_id) == root_of(b, by_id):
            continue
        for p, q in itertools.product(uses_of(a), uses_of(b)):
            if max(p.lower, q.lower) < min(p.upper, q.upper) and p.start < p.stop and q.start < q.stop:
                for bank in banks:
                    either(
                        offset[a.id] + p.stop <= offset[b.id] + q.start,
                        offset[b.id] + q.stop <= offset[a.id] + p.start,
                        [chosen[a.id, bank.name], chosen[b.id, bank.name]],
                    )
    return model, chosen, heights
