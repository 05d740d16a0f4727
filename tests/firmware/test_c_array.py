"""Programs as C arrays. What is written is compared with the same template filled in anew, and is compiled."""

import codecs
import subprocess

import pytest

import snugfit
from snugfit.formats.c_array import reader
from tests.footprint.test_method_allocator import require
from tests.support.builder import Builder, floats


def with_a_dead_call():
    """Its constant goes too, so the plan is shorter."""
    b = Builder()
    x = b.input([16])
    b.op("add.out", x, b.constant(floats(16, seed=1)), 1)
    return b.build(b.op("mul.out", x, b.constant(floats(16))))


PROGRAM = with_a_dead_call()
PLANNED = snugfit.plan(PROGRAM).to_bytes()


def numbers(data, spelling="0x%02x", comma=", ", line_end=",\n  ", per_line=12):
    lines = (data[at : at + per_line] for at in range(0, len(data), per_line))
    return line_end.join(comma.join(spelling % byte for byte in line) for line in lines)


STYLES = {
    "section": lambda data: (
        '__attribute__((section("npu_model"), aligned(16))) const unsigned char model_pte[] = {\n'
        + numbers(data, line_end=", \n", per_line=32)
        + ", };\n"
    ),
    "xxd": lambda data: f"unsigned char a_pte[] = {{\n  {numbers(data)}\n}};\nunsigned int a_pte_len = {len(data)};\n",
    "arduino": lambda data: (
        f"// Don't edit {{ 1, 2 }} ({len(data)} bytes), caf\u00e9\n#pragma once\n#include <cstdint>\n"
        "alignas(16) static const uint8_t kws[] PROGMEM = {\n    "
        + numbers(data, comma=",", line_end=",\n    ")
        + f",\n}};\nstatic const size_t kws_size = {len(data)};\n"
    ),
    "included list": lambda data: numbers(data, line_end=",\n", per_line=8) + ",\n",
    "macro": lambda data: (
        f"#define BYTES_OF_IT ({len(data):#x}U)\n#define ARENA_SIZE {len(PROGRAM)}\n"
        f"extern const uint8_t net[{len(data)}];\n"
        f"const uint8_t net[BYTES_OF_IT] __aligned(16) = {{ {numbers(data, '0x%02X')} }};\n"
        "int first() { return net[0]; }\n"
    ),
    "std::array": lambda data: (
        f"constexpr std::size_t kModelDataSize{{{len(data)}}};\n"
        f"constexpr std::array<uint8_t, {len(data)}> g_model = {{{{{numbers(data, '%d', per_line=len(data))}}}}};"
    ),
    "signed": lambda data: f"int8_t m[] = {{{numbers(memoryview(data).cast('b'), '%d')}}};",
    "among others": lambda data: (
        f'const char *labels[] = {{"}}", "/*"}};\nconst short sample[] = {{{len(PROGRAM)}, 2, 3}};\nchar c = \'"\';\n'
        f"/* char old[] = {{{numbers(PROGRAM)}}}; */\n#define MODEL_SIZE 224\n"
        f"char model[] = {{ // starts\n  {numbers(data)} /* ends }} */\n}};\nsize_t model_len = sizeof(model);\n"
    ),
}
ENCODINGS = {
    "utf-8": str.encode,
    "CRLF and BOM": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "latin-1": lambda text: text.encode("latin-1"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("style", STYLES)
def test_only_the_bytes_and_their_length_change(style, encoding):
    assert len(PLANNED) != len(PROGRAM)
    given, expected = (ENCODINGS[encoding](STYLES[style](data)) for data in (PROGRAM, PLANNED))
    result = snugfit.plan(given)
    assert not result.warnings
    assert result.to_bytes() == expected
    assert result.to_bytes(".pte") == PLANNED


def test_comments_and_other_spellings_among_the_numbers():
    items = [("%d", "0%o", "0x%xu", "0X%02X")[at % 4] % byte for at, byte in enumerate(PROGRAM)]
    text = "char m[] = {" + "".join(f"{item} /* 0x00, }} */, // 1,\n" for item in items) + "};"
    assert snugfit.plan(snugfit.plan(text.encode()).to_bytes()).to_bytes(".pte") == snugfit.plan(PLANNED).to_bytes()


@pytest.mark.parametrize(("source", "name"), [("model.pte", "new.h"), ("model.pte", "new.c"), ("xxd.h", "kept.txt")])
def test_the_compiler_reads_the_planned_bytes(source, name, tmp_path):
    (tmp_path / "model.pte").write_bytes(PROGRAM)
    (tmp_path / "xxd.h").write_text(STYLES["xxd"](PROGRAM).replace("a_pte", "model_pte"))
    result = snugfit.plan(tmp_path / source, tmp_path / name)
    assert ["in no section" in warning for warning in result.warnings] == [True] * (source == "model.pte")
    length = "sizeof model_pte" if name == "new.h" else "model_pte_len"
    main = f'#include <stdio.h>\n#include "{name}"\nint main(void) {{ fwrite(model_pte, 1, {length}, stdout); }}'
    (tmp_path / "main.c").write_text(main)
    subprocess.run([require("gcc"), "-Wall", "-Werror", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout == PLANNED


XXD = STYLES["xxd"](PROGRAM)
LINES = XXD.splitlines(keepends=True)
UNREADABLE = {
    "cut short": (XXD[:900], "line 2 is never closed"),
    "a line lost": ("".join(LINES[:9] + LINES[10:]), "a_pte_len is .* but a_pte has"),
    "declared longer": (XXD.replace("[]", "[99999]"), "declared length is 99,999"),
    "two programs": (XXD + XXD.replace("a_pte", "b_pte"), "2 arrays that hold programs"),
    "too large a number": ("".join([*LINES[:4], "/*\n*/ 0x100,\n", *LINES[4:]]), "line 6, the array has '0x100'"),
    "a comma lost": ("".join([*LINES[:4], "1 2,\n", *LINES[4:]]), "line 5, the array has '1 2'"),
    "two commas": ("".join([*LINES[:4], ",", *LINES[4:]]), "line 5, the array has ''"),
    "a directive": ("".join([*LINES[:4], "#if 0\n", *LINES[4:]]), "line 5, the array has '#if 0"),
    "words": ("uint32_t m[] = {0x0000001c, 0x32315445, 0, 0, 0, 0, 0, 0};", "one number for each byte"),
    "a string": ('char m[] = "\\x1c\\0\\0\\0ET12";', "one number for each byte"),
    "not a whole program": (STYLES["xxd"](PROGRAM[:200]), "truncated"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_bad_input_is_named(kind):
    text, message = UNREADABLE[kind]
    with pytest.raises(snugfit.SnugfitError, match=message):
        snugfit.estimate(text.encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (XXD.replace("[]", "[ELSEWHERE]"), "ELSEWHERE, which is not a number in this file"),
        (XXD.replace("a_pte_len", "wav_count"), "wav_count has the array's length"),
        (XXD.replace(f"= {len(PROGRAM)};", f"= {len(PROGRAM)} + 16;"), "a_pte_len has the array's length"),
        (XXD.replace(f"= {len(PROGRAM)};", f"= {len(PROGRAM) // 2} * 2;"), "a_pte_len is worked out from numbers"),
        (XXD + f"const int model_size = {len(PROGRAM) - 4};", "model_size may be the array's length without"),
        (XXD + f"struct Model it = {{a_pte, {len(PROGRAM)}}};", "array's length"),
        (XXD + f"void f() {{ load(a_pte, {len(PROGRAM)}); }}", "array's length"),
    ],
    ids=["macro", "other name", "sum", "product", "unpadded", "field", "argument"],
)
def test_a_length_in_doubt_is_not_written(text, message, tmp_path):
    (tmp_path / "model.h").write_text(text)
    with pytest.raises(snugfit.UnsupportedError, match=message):
        snugfit.plan(tmp_path / "model.h", tmp_path / "model.h")
    assert (tmp_path / "model.h").read_text() == text
    assert snugfit.plan(tmp_path / "model.h").to_bytes(".pte") == PLANNED


def test_a_checksum_is_pointed_out():
    [warning] = snugfit.plan(f"{XXD}#define MODEL_CRC32 0x1234\n".encode()).warnings
    assert warning.startswith("MODEL_CRC32 may be a checksum")


def test_text_past_a_limit_is_refused(tmp_path, monkeypatch):
    with open(tmp_path / "huge.h", "wb") as file:
        file.write(XXD.encode())
        file.truncate(reader.MAX_C_BYTES + 1)
    with pytest.raises(snugfit.UnsupportedError, match="bytes of text, and the limit is"):
        snugfit.estimate(tmp_path / "huge.h")
    monkeypatch.setattr(reader, "MAX_C_MARKS", 100)
    with pytest.raises(snugfit.UnsupportedError, match="over 100 comments"):
        snugfit.estimate(b"{}" * 101)
