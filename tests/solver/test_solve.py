import dataclasses
import hashlib
import random
import signal
import sys
import threading

import numpy as np
import pytest

import snugfit.solver
from snugfit.errors import InputError, ProofError
from snugfit.solver import Bank, Buffer, Placement, Status, Use, _solve, solve
from tests.solver import problems
from tests.solver.validator import validate

ONE_BANK = [Bank("memory")]
ENDLESS = 10**12


def hard():
    """A problem whose optimum the search does not prove."""
    rng = random.Random(0)
    return [dataclasses.replace(b, alignment=rng.choice([1, 7, 16, 25])) for b in problems.scattered(0, 400)]


def test_the_public_names():
    assert snugfit.solver.__all__ == ["Bank", "Buffer", "Placement", "Progress", "Solution", "Status", "Use", "solve"]


def test_nothing_to_place():
    assert solve([]) == snugfit.solver.Solution(Status.OPTIMAL, heights={"memory": 0}, traffic={"memory": 0})
    solution = solve([Buffer("empty", 0, 0, 5), Buffer("never", 8, 3, 3)], [Bank("tiny", 8)])
    assert (solution.status, solution.height) == (Status.OPTIMAL, 8)


@pytest.mark.parametrize("seed", range(6))
def test_a_perfect_tiling_is_found_again(seed):
    buffers = problems.tiling(seed, 120)
    assert solve(buffers, effort=0).height > 64
    solution = solve(buffers, effort=20_000_000)
    validate(buffers, ONE_BANK, solution)
    assert (solution.status, solution.height) == (Status.OPTIMAL, 64)


def test_a_long_program_is_lowered_piece_by_piece():
    tiles = [(block, b) for block in range(60) for b in problems.tiling(block, 40, height=24, duration=16)]
    buffers = [Buffer(f"{i}.{b.id}", b.size, b.lower + 16 * i, b.upper + 16 * i) for i, b in tiles]
    buffers += [Buffer(f"link{i}", 3, 16 * i + 8, 16 * i + 24) for i in range(60)]
    assert len(buffers) > 1200 and solve(buffers, effort=0).height > 27
    solution = solve(buffers, effort=20_000_000)
    validate(buffers, ONE_BANK, solution)
    assert (solution.status, solution.height) == (Status.OPTIMAL, 27)


def test_a_result_fills_the_bytes_that_its_source_gives_up():
    source = Buffer("source", 64, 0, 9, uses=tuple(Use(0, i + 2, 8 * i, 8 * i + 8) for i in range(8)))
    result = Buffer("result", 64, 1, 10, uses=tuple(Use(i + 1, 10, 8 * i, 8 * i + 8) for i in range(8)))
    solution = solve([source, result])
    assert solution.placements == {"source": Placement("memory", 8), "result": Placement("memory", 0)}


def test_shapes_that_must_interlock_are_not_called_impossible():
    ring = Buffer("ring", 12, 0, 1, uses=(Use(0, 1, 0, 4), Use(0, 1, 8, 12)))
    solution = solve([ring, Buffer("plug", 4, 0, 1)], [Bank("sram", 12)])
    assert solution.placements["plug"] == Placement("sram", 4)


def test_a_hole_that_nothing_can_use_is_proven_lost_in_a_long_program():
    buffers = []
    for t in range(0, 400, 4):
        uses = (Use(t, t + 1, 0, 12), Use(t, t + 3, 0, 4), Use(t, t + 3, 8, 12))
        buffers += [Buffer(f"ring{t}", 12, t, t + 3, uses=uses), Buffer(f"copy{t}", 4, t, t + 2)]
        buffers += [Buffer(f"wide{t}", 9, t + 1, t + 3), Buffer(f"link{t}", 2, t + 2, t + 5)]
    solution = solve(buffers, effort=20_000_000)
    validate(buffers, ONE_BANK, solution)
    assert (solution.status, solution.height) == (Status.OPTIMAL, 12 + 4 + 9)


def test_valid_hints_are_kept_and_wrong_ones_ignored():
    buffers = problems.tiling(0, 120)
    places = solve(buffers, effort=20_000_000).placements
    hinted = [dataclasses.replace(buffer, hint=places[buffer.id].offset) for buffer in buffers]
    assert solve(hinted, effort=0).placements == places
    wrong = [dataclasses.replace(buffer, hint=0) for buffer in buffers]
    validate(wrong, ONE_BANK, solve(wrong, effort=0))


@pytest.mark.parametrize("last", [None, 600])
def test_the_search_moves_traffic_into_the_fast_bank(last):
    buffers, banks = problems.scattered(1, 200), [Bank("fast", 400), Bank("middle", 300), Bank("slow", last)]
    quick, searched = solve(buffers, banks, effort=5_000), solve(buffers, banks, effort=300_000)
    validate(buffers, banks, searched)
    assert searched.traffic["fast"] > quick.traffic.get("fast", 0)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("banks", [ONE_BANK, [Bank("fast", 300), Bank("slow")]])
def test_the_same_effort_gives_the_same_plan(banks, threads):
    first, second = (solve(hard(), banks, effort=40_000, threads=threads) for _ in range(2))
    validate(hard(), banks, first)
    assert first == second and first.status is Status.FEASIBLE


def test_the_same_effort_gives_the_same_plan_on_every_platform():
    """The digest is of plans that the effort cut short. It changes whenever the search does, and then only."""
    solutions = [solve(hard(), effort=40_000), solve(hard(), [Bank("x", 300), Bank("y")], effort=40_000, threads=2)]
    solutions += [solve(*problems.planted(seed)[:2], effort=3_000) for seed in range(40)]
    plans = repr([(solution.bound, solution.placements) for solution in solutions])
    assert hashlib.sha256(plans.encode()).hexdigest()[:16] == "a03ea78b457d8a7b"


def test_a_time_limit_ends_the_search():
    for limit in (0, 0.05):
        validate(hard(), ONE_BANK, solve(hard(), time_limit=limit))


def test_without_minimize_the_first_fit_will_do():
    solution = solve(hard(), [Bank("sram", 10**6)], minimize=False, effort=ENDLESS)
    assert solution.placements.keys() == {buffer.id for buffer in hard()}


def test_running_out_of_effort_is_not_a_proof():
    solution = solve(problems.tiling(0, 120), [Bank("sram", 64)], effort=0)
    assert (solution.status, solution.placements, solution.bound) == (Status.NOT_FOUND, {}, 64)
    assert "'sram' (64 bytes)" in solution.reason
    suggested = int(solution.reason.rpartition("a capacity of ")[2])
    assert solve(problems.tiling(0, 120), [Bank("sram", suggested)], effort=0).found


@pytest.mark.parametrize("banks", [ONE_BANK, [Bank("fast", 300), Bank("slow")]])
def test_ctrl_c_raises_or_keeps_the_best_plan(banks):
    def press(_):
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            solve(hard(), banks, effort=ENDLESS, progress=press)
        solution = solve(hard(), banks, effort=ENDLESS, progress=press, catch_interrupt=True, threads=2)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert solution.interrupted
    validate(hard(), banks, solution)


def test_a_solve_in_another_thread_reports_progress_and_stops_when_that_raises():
    seen, raised = [], []

    def watch(state):
        seen.append(state)
        if len(seen) == 2:
            raise StopIteration

    def work():
        with pytest.raises(StopIteration) as caught:
            solve(hard(), effort=ENDLESS, progress=watch)
        raised.append(caught)

    worker = threading.Thread(target=work)
    worker.start()
    worker.join()
    assert raised and seen[0].height >= seen[1].height > seen[1].bound > 0 and seen[1].seconds > seen[0].seconds


def test_other_threads_run_during_the_search():
    searching, seen = threading.Event(), []
    other = threading.Thread(target=lambda: searching.wait() and seen.append("other"))

    def watch(_):
        searching.set()
        seen.append("progress")
        if "other" in seen or len(seen) > 100:
            raise KeyboardInterrupt

    # With so long an interval, a thread gets the GIL only when another gives it up.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        solve(hard(), effort=ENDLESS, progress=watch, catch_interrupt=True)
    finally:
        sys.setswitchinterval(interval)
        searching.set()
        other.join()
    assert (seen[0], seen[-1]) == ("progress", "progress") and "other" in seen


@pytest.mark.parametrize(
    ("offsets", "fault"), [([0, 4], "share bytes at time 1"), ([0, 9], "misaligned"), ([0, 28], "leaves the bank")]
)
def test_a_wrong_plan_is_never_returned(monkeypatch, offsets, fault):
    wrong = {name: Placement("sram", offset) for name, offset in zip("ab", offsets, strict=True)}
    monkeypatch.setattr(_solve, "_read_plan", lambda *_: (wrong, {}, {}))
    with pytest.raises(ProofError, match=fault):
        solve([Buffer("a", 8, 0, 2), Buffer("b", 8, 1, 3, alignment=4)], [Bank("sram", 32)])


def test_numpy_integers_and_huge_numbers():
    buffers = [Buffer(name, np.int64(2**58), np.int64(-(2**62)), np.int64(2**62)) for name in "abc"]
    assert solve(buffers).height == 3 * 2**58


@pytest.mark.parametrize("integer", [np.uint8, np.int8, np.uint32, np.uint64])
def test_narrow_and_unsigned_numpy_integers_do_not_wrap(integer):
    def problem(number):
        parent = Buffer("a", number(100), number(0), number(2), offset=number(100), traffic=number(100))
        child = Buffer("b", number(50), number(1), number(3), inside=("a", number(50)), traffic=number(100))
        fast = Bank("fast", number(120), alignment=number(4), reserved=((number(0), number(8)),))
        return [parent, child, Buffer("c", number(8), number(0), number(1))], [fast, Bank("slow", 1000)]

    assert solve(*problem(integer)) == solve(*problem(int))
    assert solve(*problem(integer)).heights == {"fast": 16, "slow": 200}


def test_a_problem_beyond_the_stated_limits_is_refused():
    with pytest.raises(InputError, match="at most 1,000,000"):
        solve([Buffer("a", 1, 0, 1)] * 1_000_001)
    comb = tuple(Use(i, 3000 + i, 2 * i, 2 * i + 1) for i in range(3000))
    with pytest.raises(InputError, match=r"too large: .* more than 8000000 rectangles"):
        solve([Buffer("comb", 6000, 0, 6000, uses=comb)])


@pytest.mark.parametrize(
    ("buffers", "banks", "reason"),
    [
        (
            [Buffer("a", 8, 0, 4, offset=0), Buffer("b", 8, 3, 5, offset=4)],
            [Bank("dtcm", 64)],
            "the pins of 'a' at [0, 8) and 'b' at [4, 12) collide in 'dtcm' at step 3",
        ),
        (
            [Buffer("a", 40, 0, 4, bank="dtcm"), Buffer("b", 30, 2, 5, not_in=("sram",)), Buffer("c", 9, 0, 9)],
            [Bank("dtcm", 72, reserved=((0, 8),)), Bank("sram")],
            "at step 2 the live buffers need 70 bytes of 'dtcm', 6 more than the 64 available: 'a' (40), 'b' (30)",
        ),
        ([Buffer(name, 8, 0, 1) for name in "abc"], [Bank("x", 10), Bank("y", 10)], "24 bytes of 'x' and 'y', 4 more"),
        ([Buffer("a", 100, 0, 1)], [Bank("dtcm", 64)], "no bank can take 'a': its 100 bytes exceed 'dtcm' by 36"),
        ([Buffer("a", 8, 0, 1, offset=4)], [Bank("dtcm", alignment=16)], "its pin at 4 breaks the alignment of 16"),
        ([Buffer("a", 8, 0, 1, offset=4)], [Bank("dtcm", reserved=((0, 8),))], "covers the reserved range [0, 8)"),
        ([Buffer("a", 8, 0, 1, device=problems.GPU)], [Bank("dtcm")], "'dtcm' is not on cuda:0"),
        ([Buffer("a", 8, 0, 1), Buffer("b", 2, 0, 1, inside=("a", 4), offset=0)], ONE_BANK, "would begin at -4"),
        ([Buffer(name, 6, 0, 1) for name in "abc"], [Bank("x", 10), Bank("y", 10)], "no arrangement fits 'x'"),
        ([Buffer(name, 5, 0, 1, alignment=8) for name in "abc"], [Bank("x", 16)], "; it needs 21 bytes"),
        ([Buffer("a", 8, 0, 1)], [Bank("x", 16, reserved=((6, 10),))], "'a': alignment and reserved ranges leave no 8"),
    ],
)
def test_impossible_comes_with_a_reason(buffers, banks, reason):
    solution = solve(buffers, banks, describe_time="step {}".format)
    assert solution.status is Status.IMPOSSIBLE
    assert reason in solution.reason


@pytest.mark.parametrize(
    ("buffers", "options", "message"),
    [
        ([Buffer("a", 1, 0, 1)] * 2, {}, "two buffers have the id 'a'"),
        ([Buffer("a", -1, 0, 1)], {}, "size of buffer 'a' must be at least 0"),
        ([Buffer("a", 1.5, 0, 1)], {}, "must be an integer"),
        ([Buffer("a", 2**64, 0, 1)], {}, "must be at most"),
        ([Buffer(str(i), 2**59, 0, 1) for i in range(20)], {}, "add up to more than"),
        ([Buffer("a", 1, 2, 1)], {}, "before it begins"),
        ([Buffer("a", 1, 0, 1, alignment=0)], {}, "alignment"),
        ([Buffer("a", 1, 0, 1, bank="memry")], {}, "did you mean 'memory'"),
        ([Buffer("a", 4, 0, 1, uses=(Use(0, 2, 0, 4),))], {}, "not within"),
        ([Buffer("a", 4, 0, 1, uses=(Use(0, 1, 0, 2**70),))], {}, "64-bit"),
        ([Buffer("a", 4, 0, 1, inside=("b", 0)), Buffer("b", 4, 0, 1, inside=("a", 0))], {}, "inside itself"),
        ([Buffer("a", 4, 0, 1), Buffer("b", 4, 0, 1, inside=("a", 1))], {}, "ends at byte 5 of 'a'"),
        ([], {"banks": []}, "1 to 64 banks"),
        ([], {"banks": [Bank("x", reserved=((8, 4),))]}, "reserved range"),
        ([], {"banks": [Bank("x", reserved=(0, 8))]}, "must be pairs"),
        ([Buffer("a", 4, 0, 1, inside="b")], {}, "a parent's id and an offset"),
        ([("a", 4, 0, 1)], {}, "expected a snugfit.solver.Buffer"),
        ([], {"time_limit": float("nan")}, "time limit"),
        ([], {"threads": 0}, "threads"),
    ],
)
def test_a_malformed_problem_is_refused(buffers, options, message):
    with pytest.raises(InputError, match=message):
        solve(buffers, **options)
