import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "cpp" / "solver"
COMPILER = shutil.which(os.environ.get("CXX", "c++"))


@pytest.mark.skipif(COMPILER is None or sys.platform == "win32", reason="needs GCC or Clang")
def test_the_search_is_clean_under_asan_and_ubsan(tmp_path):
    # One translation unit compiles several times faster than each file alone.
    files = [path for path in sorted(SOURCES.glob("*.cpp")) if path.name != "module.cpp"] + [HERE / "native_test.cpp"]
    (tmp_path / "all.cpp").write_text("".join(f'#include "{path}"\n' for path in files))
    flags = ["-std=c++17", "-pthread", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    command = [COMPILER, *flags, "-D_GLIBCXX_ASSERTIONS", f"-I{SOURCES}", "all.cpp", "-o", "native_test"]
    subprocess.run(command, cwd=tmp_path, check=True)
    run = subprocess.run([tmp_path / "native_test"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert "plans checked" in run.stdout
