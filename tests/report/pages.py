"""Making pages, and looking at their charts."""

import itertools
import json
import re

from snugfit.api.inspect import inspect
from snugfit.footprint.figure import find_needs
from snugfit.formats.weights import find_weights
from snugfit.report.html import Subject, inspection_page
from snugfit.target import Target
from tests.footprint.programs import pte

VIEW = "[...board.charts[0].time, ...board.charts[0].bytes]"


def page_of(*methods, **options):
    return inspection_page(inspect(pte(*methods), **options), title="model.pte")


def subject(program, target=None):
    target = target or Target()
    return Subject(program, target, find_needs(program, target, find_weights(None, None), 0))


def point(page, time, byte, chart=0):
    return page.value(
        f"((c, box) => [box.x + c.x({time}), box.y + c.y({byte})])"
        f"(board.charts[{chart}], board.charts[{chart}].plot.getBoundingClientRect())"
    )


def pixel(page, time, byte, chart=0, below=0):
    """Red, green, blue and opacity."""
    return page.value(
        f"""((chart, copy) => {{
            copy.drawImage(chart.canvas, Math.floor(-chart.x({time})), Math.floor(-chart.y({byte}) - {below}));
            return [...copy.getImageData(0, 0, 1, 1).data];
        }})(board.charts[{chart}], new OffscreenCanvas(1, 1).getContext("2d"))"""
    )


def names(page):
    return page.texts("#rows .row > :first-child")


def numbers(text):
    """Every whole number in it, without the rounded sizes in brackets."""
    return [int(each.replace(",", "")) for each in re.findall(r"(?<![\w:\[])\d[\d,]*\b", re.sub(r"\(.*?\)", "", text))]


def rows(page, selector):
    found = f"[...document.querySelectorAll({json.dumps(selector + ' tr')})]"
    return page.value(f"{found}.map((row) => [...row.cells].map((cell) => cell.textContent))")


def labels(page, chart=0):
    """What a chart prints when it is drawn: each text, with the left, top, right and bottom of its ink."""
    return page.value(
        f"""((chart, printed) => {{
            const pen = chart.canvas.getContext("2d");
            pen.fillText = (text, x, y) => {{
                const ink = pen.measureText(text);
                printed.push([text, x - ink.actualBoundingBoxLeft, y - ink.actualBoundingBoxAscent,
                              x + ink.actualBoundingBoxRight, y + ink.actualBoundingBoxDescent]);
            }};
            chart.draw();
            delete pen.fillText;
            chart.draw();
            return printed;
        }})(board.charts[{chart}], [])"""
    )


def overprinted(page, chart=0):
    return [
        (a[0], b[0])
        for a, b in itertools.combinations(labels(page, chart), 2)
        if max(a[1], b[1]) < min(a[3], b[3]) and max(a[2], b[2]) + 1 < min(a[4], b[4])
    ]


def is_in_sight(page, selector):
    """Is the left end of the element on screen, with nothing over it?"""
    return page.value(
        f"""((found) => {{
            const box = found.getBoundingClientRect();
            return [box.top + 2, box.bottom - 2].every((y) => found.contains(document.elementFromPoint(box.x + 9, y)));
        }})(document.querySelector({json.dumps(selector)}))"""
    )
