"""Say what a file is when it is not what was asked for."""

from __future__ import annotations

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats.blob import Span

_BY_IDENTIFIER = {
    b"ET": "an ExecuTorch program (.pte)",
    b"FT": "an ExecuTorch weights file (.ptd); give the .pte, and name this file with --data",
    b"BP": "a bundled program (.bpte)",
    b"ED": "an ETDump profile",
    b"TF": "a TensorFlow Lite model",
}
_BY_PREFIX = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or a .pt2 export",
    b"GGUF": "a GGUF model",
    b"version https://git-lfs": "a Git LFS pointer; run git lfs pull",
}


def expect(file: Span, identifier: bytes, kind: str) -> None:
    """Raise unless `file` carries the FlatBuffers `identifier` of a `kind` file."""
    head = file.part(0, min(file.size, 32)).read()
    found = head[4:8]
    if found == identifier:
        return
    if not head:
        raise InputError("the file is empty")
    if found[:2] == identifier[:2] and found[2:].isdigit() and len(found) == 4:
        raise UnsupportedError(f"its format is {found.decode()}; this snugfit knows {identifier.decode()}")
    what = kind_of(file)
    raise InputError(f"not a {kind} file: it is {what}" if what else f"not a {kind} file, or one that is cut short")


def kind_of(file: Span) -> str | None:
    head = file.part(0, min(file.size, 32)).read()
    found = head[4:8]
    what = next((name for prefix, name in _BY_PREFIX.items() if head.startswith(prefix)), None)
    if found[2:].isdigit() or found == b"TFL3":
        what = what or _BY_IDENTIFIER.get(found[:2])
    # ONNX has no magic number, but starts with its IR version, followed by one of a few fields.
    if not what and len(head) > 8 and head[0] == 0x08 and 0 < head[1] < 32 and head[2] in b"\x12\x1a\x22\x28\x3a\x42":
        what = "an ONNX model"
    return what
