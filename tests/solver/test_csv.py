import dataclasses
import json
import random
import re

import pytest
import typer
from typer.testing import CliRunner

from snugfit import solver
from snugfit.api.solve import solve
from snugfit.cli.solve import solve as command
from snugfit.errors import InputError
from snugfit.solver import Buffer, Status, Use
from snugfit.solver._csv import read_csv, write_csv

PLAIN = "id,lower,upper,size\ncafé,0,4,1024\nb,2,6,16\n"
BUFFERS = [Buffer("café", 1024, 0, 4), Buffer("b", 16, 2, 6)]


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace(",", "\t").encode(),
        PLAIN.replace(",", "   ").encode(),
        PLAIN.replace(",", " , ").encode(),
        PLAIN.replace("\n", ",,\n\n,,,\n").encode(),
        ("sep=;\n" + PLAIN.replace(",", ";")).encode(),
        ("Layer 3 of 12, by size\n\n" + PLAIN.rstrip()).encode(),
        '"Size","Buffer ID",BEGIN,End\n0x400,"café",0,3\n16.0,b,2,5\n'.encode(),
        "id,lower,upper,size\ncafé,0E+00,4.000000e+00,1.024E+03\nb,2,6,1.600000000000000000e+01\n".encode(),
        "id,lower,upper,size,offset,hint,gaps,note\ncafé,0,4,1024,,-1,,x\nb,2,6,16\n".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert read_csv(data).buffers == BUFFERS


@pytest.mark.parametrize(("column", "extra"), [("upper", 0), ("end", 1)])
def test_optional_columns(column, extra):
    text = f"id,lower,{column},size,alignment,offset,hint,gaps\na,0,9,8,4,12,16,6-7@2:5 1-3\n"
    (buffer,) = read_csv(text.encode()).buffers
    assert (buffer.alignment, buffer.offset, buffer.hint) == (4, 12, 16)
    assert [use for use in buffer.uses if use.start < use.stop] == [
        Use(0, 1, 0, 8),
        Use(3 + extra, 6, 0, 8),
        Use(6, 7 + extra, 2, 5),
        Use(7 + extra, 9 + extra, 0, 8),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("PK\0\0", "not a text file"),
        ("a,0,4,8\n", "line 1: numbers come before any header"),
        ("title\nid,lower,size\n", "line 2: the header has no column 'upper'"),
        ("id,lower,upper,end,size\n", "line 1: the columns 'upper' and 'end' mean the same"),
        ("id,lower,upper,size,alignmnet\n", "line 1: unknown column 'alignmnet'; did you mean 'alignment'"),
        (PLAIN + "\nb,0,1,1\n", "line 5: the id 'b' is already on line 3"),
        (PLAIN + "c,0,1,1,024\n", "line 4: 5 cells, but the header has 4"),
        (PLAIN + "c,0,1\n", "line 4: 3 cells"),
        (PLAIN + "c,0,1,1.000\n", "line 4: size is '1.000'"),
        (PLAIN + "c,0,1,1.05E+06\n", "line 4: size is '1.05E.06', which may be rounded"),
        (PLAIN + "c,0,1,1.25E+01\n", "line 4: size is '1.25E"),
        ("id lower upper size alignment offset\na  0     4     8              16\n", "line 2: 5 cells"),
        (PLAIN + "c,0,1,-8\n", "line 4: size is -8, but must be at least 0"),
        (PLAIN + "c,3,1,8\n", "line 4: the buffer ends at 1"),
        (PLAIN + "Total,2,10,1040\n", "line 4: 'Total' adds up the other rows"),
        ('id,lower,upper,size,note\na,0,1,8,"open\nb,0,1,8,x\n', "line 2: a quote is not closed"),
        ("id,lower,upper,size,gaps\na,0,9,8,1-4 3-5\n", "line 2: two gaps overlap"),
        ("id,lower,upper,size,gaps\na,0,9,8,1-12\n", "line 2: the gap '1-12' is not within"),
        ("id,lower,upper,size,gaps\na,0,9,8,1-2@0:9\n", "line 2: the bytes of the gap"),
        ("id,lower,upper,size,gaps\na,0,9,8,02-Jan\n", "line 2: the gap '02-Jan' is not like"),
    ],
)
def test_a_malformed_file_names_the_line_and_cause(text, message):
    with pytest.raises(InputError, match=message):
        solve(text.encode())


RICH = (
    'Title\nid,lower,end,size,alignment,offset,hint,gaps,note\n"a,é",0,9,64,8,,0,2-3 5-6@0:8,x\nb,2,6,0x10,1,128,,,\n'
)
TOKENS = [
    *",;\t| \"'\r\n\0\x1a\x85\u2028\ufeff-@:.#=",
    "",
    "e+9",
    "1.0E+01",
    "9" * 18,
    "9" * 5000,
    "x" * 140_000,
    "size",
]


def mutated(rng):
    parts = re.findall(r"\w+|\W", rng.choice([RICH, PLAIN]))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(parts))
        parts[at : at + rng.randrange(2)] = [rng.choice(rng.choice([TOKENS, parts]))]
    data = bytearray("".join(parts).encode(rng.choice(["utf-8"] * 4 + ["utf-8-sig", "utf-16"])))
    if rng.random() < 0.15:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.15 else data)


def survives(data):
    """Whether it was solved. If so, the answer must read back as the same buffers, pinned where they were placed."""
    try:
        sheet = read_csv(data)
    except InputError as error:
        assert re.match(r"line \d+: |it is empty|there is no header|this is not a text|the file begins as", str(error))
        return False
    try:
        solution = solver.solve(sheet.buffers, effort=100)
    except InputError as error:
        assert "add up to more than" in str(error)
        return False
    if solution.found:
        pinned = [dataclasses.replace(b, offset=solution.placements[b.id].offset) for b in sheet.buffers]
        assert read_csv(write_csv(sheet, solution.placements)).buffers == pinned, data
    return solution.found


def test_a_damaged_file_gives_an_answer_or_a_named_error():
    rng = random.Random(0)
    assert 200 < sum(survives(mutated(rng)) for _ in range(3000)) < 1500


def test_the_answer_is_the_input_with_offsets_and_reads_back(tmp_path):
    output = tmp_path / "out.csv"
    result = solve(b"ID;Lower;End;Size;Note\n=1+1;0;3;0x20;a,b\n-7;2;5;16;@x\n", output=output)
    assert output.read_bytes() == b"id,lower,end,size,Note,offset\n'=1+1,0,3,32,\"a,b\",0\n-7,2,5,16,'@x,32\n"
    assert result.warnings == ("the column 'Note' has no effect on the plan",)
    assert solve(output).offsets == result.offsets == {"=1+1": 0, "-7": 32}
    with pytest.raises(InputError, match="it is the input"):
        solve(output, output=output)


def run(tmp_path, *arguments):
    app = typer.Typer()
    app.command()(command)
    (tmp_path / "in.csv").write_bytes(PLAIN.encode())
    return CliRunner().invoke(app, [str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), *arguments])


def test_the_command_says_yes(tmp_path):
    result = run(tmp_path, "--capacity", "2KiB", "--json")
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["status"], answer["height"]) == (0, Status.OPTIMAL.value, 1040)
    assert {b.id: b.offset for b in read_csv((tmp_path / "out.csv").read_bytes()).buffers} == answer["offsets"]


def test_the_command_says_no_and_writes_nothing(tmp_path):
    result = run(tmp_path, "--capacity", "1KiB")
    assert result.exit_code == 1 and not (tmp_path / "out.csv").exists()
    assert "impossible" in result.stdout and "at time 2" in result.stdout and "16 more than" in result.stdout
