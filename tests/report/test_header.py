import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from snugfit.api.estimate import estimate
from snugfit.errors import InputError
from snugfit.report.header import c_header
from snugfit.target import Bank, Target
from tests.footprint.programs import HOSTILE, chain, hostile, method, pte, tensor

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wundef", "-Werror", "-trigraphs"]
LANGUAGES = [("gcc", "-xc", "-std=c99"), ("g++", "-xc++", "-std=c++11")]


def compile_with(folder, language, header, source, *flags):
    if not shutil.which(language[0]):
        pytest.skip(f"{language[0]} is not installed")
    (folder / "pools.h").write_text(header, encoding="ascii")
    command = [*language, *STRICT, *flags, "-", "-o", "out"]
    source = '#include "pools.h"\n#include "pools.h"\n' + source
    done = subprocess.run(command, input=source, cwd=folder, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def macros(header):
    return dict(line.split(None, 2)[1:] for line in header.splitlines()[3:] if line.startswith("#define"))


@pytest.mark.parametrize("language", LANGUAGES)
def test_hostile_names_come_back_byte_for_byte(tmp_path, language):
    program = hostile()
    twins = [chain(16, 16, name=name) for name in ("a.b", "a-b", "A_B_2", "", "allocator", "a_b_arena_1")]
    program = replace(program, methods=(*program.methods, *twins, method([tensor(4)], [], name="no arenas")))
    header = c_header(estimate(pte(program), target=Target((Bank(HOSTILE, 1 << 33, address=1 << 32),))))
    names = [name for name in macros(header) if name.endswith("_NAME")]
    prints = "".join(f"fwrite({name}, 1, sizeof {name}, stdout);\n" for name in names)
    compile_with(tmp_path, language, header, f"#include <stdio.h>\nint main(void) {{\n{prints}return 0; }}\n")
    printed = subprocess.run([tmp_path / "out"], capture_output=True, check=True).stdout
    expected = [*(each.name for each in program.methods), HOSTILE]
    assert printed.decode(errors="surrogateescape").split("\0")[:-1] == expected


@pytest.mark.parametrize("language", [*LANGUAGES, ("arm-none-eabi-gcc", "-xc", "-std=c99", "-mcpu=cortex-m55")])
def test_it_declares_a_firmware_s_pools(tmp_path, language):
    model = Path(__file__).parents[1] / "footprint/data/ethos_u.pte"
    result = estimate(model, target=Target((Bank("sram", 1 << 20, 32, address=0x2000_0000),), pointer_bits=32))
    source = f"""
        unsigned char arena[KWS_METHOD_FORWARD_ARENA_1_BYTES]
            __attribute__((aligned(KWS_METHOD_FORWARD_ARENA_1_ALIGNMENT)));
        unsigned char allocators[KWS_METHOD_ALLOCATOR_BYTES + KWS_TEMP_ALLOCATOR_BYTES];
        size_t sizes[KWS_METHOD_FORWARD_ARENA_COUNT] = KWS_METHOD_FORWARD_ARENA_SIZES;
        const char *bank = KWS_METHOD_FORWARD_ARENA_1_BANK;
        typedef char all_counted[sizeof arena + sizeof allocators == {result.ram_bytes} ? 1 : -1];
        #if KWS_BANK_SRAM_ADDRESS != 0x20000000 || KWS_METHOD_ALLOCATOR_IS_EXACT || !KWS_TEMP_ALLOCATOR_IS_EXACT
        #error
        #endif
    """
    compile_with(tmp_path, language, c_header(result, prefix="KWS"), source, "-c")


def test_offsets_place_each_pool_in_its_bank():
    program = pte(chain(50, 50, name="a"), chain(20, 20, name="b"))
    defined = macros(c_header(estimate(program, target=Target((Bank("sram", alignment=64),)))))
    offsets = ("METHOD_A_ARENA_1", "METHOD_B_ARENA_1", "BANK_SRAM_METHOD_ALLOCATOR")
    assert [defined[f"SNUGFIT_{name}_OFFSET"] for name in offsets] == ["0u", "128u", "168u"]


@pytest.mark.parametrize("prefix", ["", "9LIVES", "A B", "_X", "X\n"])
def test_the_prefix_must_be_an_identifier(prefix):
    with pytest.raises(InputError, match="prefix"):
        c_header(estimate(pte(chain(16, 16))), prefix=prefix)
