"""Making pages, and looking at their charts."""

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
