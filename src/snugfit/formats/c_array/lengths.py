"""Find where the source around an array states its length, since a stale length would cut the program short."""

from __future__ import annotations

import re
from dataclasses import dataclass

from snugfit.errors import InputError
from snugfit.formats.c_array.syntax import COMMENT, NAME, QUOTED, integer

_NUMBER = rb"(\d[\w']*)(?![\w.'])"
_PROSE = re.compile(COMMENT + rb"|" + QUOTED)
_IN_PROSE = re.compile(rb"(?<![\w.,])(\d+)(?= ?(?:bytes|B)\b)")
_WRAPPING = rb"(?:[\s({]|(?:" + NAME + rb"[ \t]+){0,3}" + NAME + rb"\s*\)){0,64}"  # brackets and casts
_CONSTANT = re.compile(rb"\b(" + NAME + rb")[ \t]*(?:=|\{|(?<=[ \t])(?=[(\d\\])\\?)" + _WRAPPING + _NUMBER)
_ENDS = re.compile(rb"[ \t)}]*(?:[;,\r\n]|\Z)")
_ARITHMETIC = re.compile(rb"[-+*/<>|() \t\dA-Fa-fXxUuLl]{1,200}(?:[;,}\r\n]|\Z)")
_BRACKETS = re.compile(rb"\b(" + NAME + rb")\s*\[([^][]*)\]")
_TEMPLATE = re.compile(rb"\barray\s*<[^<>,]*,([^<>]*)>\s*(" + NAME + rb")")
_UNRELATED = re.compile(rb"\{[-+.\s\dA-Fa-fXxUu]*,[-+.,\s\dA-Fa-fXxUu]*\}|(?i:align(?:as|ed)?)\s*\(\s*\w+")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_DECLARATION_BYTES = 2048
_MOST_PADDING = 128

_LENGTH_WORDS = {"len", "length", "size", "sz", "bytes", "nbytes"}
_PROGRAM_WORDS = {"model", "pte", "bpte", "program", "network"}
_IDLE_WORDS = {"k", "g", "s", "n", "num", "in", "of", "data", "file", "bin", "array", "blob"}
_OTHER_WORDS = {"arena", "pool", "input", "output", "scratch", "stack", "heap", "allocator", "align", "alignment"}
_DIGEST_WORDS = {"crc", "sha", "md", "checksum", "hash", "digest"}


@dataclass(frozen=True)
class Lengths:
    places: tuple[tuple[int, int], ...] = ()  # where each literal starts and stops
    doubt: str | None = None  # why the length cannot be changed safely
    digests: tuple[str, ...] = ()  # names that may hold a checksum of the array


def _code(text: bytes) -> bytes:
    """With comments and strings blanked, so that positions stay."""
    return _PROSE.sub(lambda prose: b" " * len(prose[0]), text)


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORDS.findall(name)}


def array_name(before: bytes) -> str:
    """`before` ends inside the array's braces."""
    declaration = _code(before)[-_DECLARATION_BYTES:].rpartition(b";")[2]
    names = [(match.start(), match[1]) for match in _BRACKETS.finditer(declaration)]
    names += [(match.start(), match[2]) for match in _TEMPLATE.finditer(declaration)]
    if not names:
        raise InputError("it holds a program's bytes, but not in an array that is declared as in `uint8_t name[] = {`")
    return max(names)[1].decode()


def _other_uses(code: bytes, length: int, known: set[tuple[int, int]]) -> list[tuple[int, int]]:
    """Numbers equal to the length, but for those of other arrays and of alignments."""
    code = _UNRELATED.sub(lambda unrelated: b" " * len(unrelated[0]), code)
    spans = (number.span(1) for number in re.finditer(rb"(?<![\w.'])" + _NUMBER, code) if integer(number[1]) == length)
    return [span for span in spans if span not in known]


def find_lengths(before: bytes, after: bytes, name: str | None, length: int) -> Lengths:
    """Raise InputError if the source states another length."""
    text = before + after
    code, own = _code(text), _words(name or "")
    stated = (number for prose in _PROSE.finditer(text) for number in _IN_PROSE.finditer(text, *prose.span()))
    places = {number.span() for number in stated if integer(number[0]) == length}
    bounds = [match.span(2) for match in _BRACKETS.finditer(code) if match[1].decode() == name]
    bounds += [match.span(1) for match in _TEMPLATE.finditer(code) if match[2].decode() == name]

    def add(what: str, start: int, stop: int) -> None:
        if (number := integer(code[start:stop])) != length:
            shown = "no number" if number is None else f"{number:,}"
            raise InputError(f"{what} is {shown}, but {name} has {length:,} bytes; the file is truncated or was edited")
        places.add((start, stop))

    # Only a declaration's brackets come before the array's numbers; later ones index it.
    symbols, doubt = set(), None
    for start, stop in (bound for bound in bounds if bound[0] < len(before)):
        if number := re.fullmatch(rb"[\s(]*" + _NUMBER + rb"[\s)]*", code[start:stop]):
            add("the declared length", start + number.start(1), start + number.end(1))
        elif symbol := code[start:stop].strip(b"() \t\r\n").decode(errors="replace"):
            symbols.add(symbol)
    unresolved = set(symbols)
    labels: dict[tuple[int, int], str | None] = {}  # None if it is plainly the size of something else
    for constant in _CONSTANT.finditer(code):
        label, words = constant[1].decode(), _words(constant[1].decode())
        is_whole = bool(_ENDS.match(code, constant.end()))
        is_length = is_whole and bool(words & _LENGTH_WORDS)
        is_its_own = bool(own and words & _LENGTH_WORDS) and words - _LENGTH_WORDS == own != {"model"}
        is_of_program = is_length and words <= own | _LENGTH_WORDS | _PROGRAM_WORDS | _IDLE_WORDS
        if is_whole and (label in symbols or is_its_own):
            add(label, *constant.span(2))
            unresolved.discard(label)
        elif (value := integer(constant[2]) or 0) == length:
            if is_of_program:
                places.add(constant.span(2))
            labels[constant.span(2)] = None if (words - own) & _OTHER_WORDS else label
        elif is_its_own and _ARITHMETIC.match(code, constant.end()):
            doubt = f"{label} is worked out from numbers; write it as sizeof({name})"
        elif is_of_program and 0 < length - value < _MOST_PADDING:
            doubt = f"{label} may be the array's length without its padding; write it as sizeof({name or 'the array'})"
    for span in _other_uses(code, length, places):
        if user := labels.get(span, "a number in the code"):
            doubt = (
                f"{user} has the array's length, {length}; write that as sizeof({name or 'the array'}) "
                f"or, if it is chance, as {length - 1} + 1"
            )
    if unresolved:
        doubt = f"the length of {name} is {min(unresolved)[:60]}, which is not a number in this file; declare {name}[]"
    names = dict.fromkeys(each.decode() for each in re.findall(rb"\b" + NAME, code))
    digests = tuple(each for each in names if each != name and (_words(each) - own) & _DIGEST_WORDS)
    return Lengths(tuple(sorted(places)), doubt, digests)
