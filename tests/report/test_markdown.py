"""`diff --markdown`, as a Markdown renderer reads it."""

import pytest

import snugfit
from snugfit.report.diff_markdown import diff_markdown
from tests.footprint.programs import HOSTILE, chain, delegated, hostile, pte, write
from tests.footprint.programs import snugfit as command

MarkdownIt = pytest.importorskip("markdown_it").MarkdownIt
MARKUP = "a|b\\|c `x`` **y** [z](w) @team #1 <b>\n# h\\"


def tokens(markdown):
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    return [token for block in blocks for token in (block, *(block.children or ()))]


def test_names_stay_text():
    def report(name):
        program = pte(delegated(name, b"data"))
        results = snugfit.diff(program, pte(chain(256, 256, name=name))), snugfit.diff(pte(chain(16, 16)), program)
        return tokens("\n\n".join(diff_markdown(result, name, name, 10) for result in results))

    for name in (MARKUP, HOSTILE):
        assert [token.type for token in report(name)] == [token.type for token in report("harmless")]
    outside = [token.content for token in report(MARKUP) if token.type in ("text", "html_block", "html_inline")]
    assert not any("@team" in text for text in outside)
    assert "<img" not in diff_markdown(snugfit.diff(pte(chain(16, 16)), pte(hostile()), strict=True), "a", "b", 10)


def test_the_command_prints_the_verdict_and_keeps_its_exit_code(tmp_path):
    old, new = write(tmp_path / "old.pte", chain(16, 16, 16)), write(tmp_path / "new.pte", chain(16, 528, 32))
    done = command("diff", old, new, "--markdown", "--max-growth", "100", "--top", "1")
    assert done.returncode == 1 and "grew by 528 B; the limit is 100 B" in done.stdout and "1 more row" in done.stdout
    assert [token.type for token in tokens(done.stdout)].count("table_open") == 3
    both = command("diff", old, new, "--markdown", "--json")
    assert (both.returncode, both.stdout) == (2, "") and "--markdown and --json" in both.stderr
