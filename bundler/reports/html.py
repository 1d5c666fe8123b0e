"""Writes a report as one HTML page that stands alone, with no script, font or request."""

import functools
from dataclasses import dataclass

import jinja2

from bundler.diagnosis.records import Diagnosis, percent
from bundler.reports import gallery, plots, treemap
from bundler.reports.data_plots import quality_plots, worst_images
from bundler.reports.diagnoses import Chart, error_chart
from bundler.reports.layout import AREAS, FAILING, WORDS, Mark, View, overview
from bundler.reports.problems import BRIEF, problem_lines
from bundler.reports.timings import Sides, timed_samples
from bundler.size.records import ModelSize
from bundler.support.text import printable
from inflaters.units import format_time
from mobile_runtime.wire import Benchmark, Comparison, Disagreement

# For each of several models, which keeps the page of fifty small enough to open.
_MOST_FIGURES, _MOST_CARDS, _MAP_HEIGHT = 4, 8, 220


@dataclass(frozen=True)
class Charts:
    cards: list[gallery.Card]
    worst: list[tuple[Disagreement, str]]  # of a data set, each with its image
    maps: list[tuple[ModelSize, list[treemap.Tile]]]
    map_height: int
    figures: list[plots.Figure]
    undrawn: int  # timings that have no figure
    errors: list[Chart]  # along a network


def as_html(view: View) -> str:
    charts_of = functools.partial(_charts, brief=bool(view.sections), show_inputs=view.show_inputs)
    return _page().render(view=view, overview=overview(view.sections), charts_of=charts_of)


@functools.cache
def _page() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bundler.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) in (str, Mark) else value,
        trim_blocks=True,
    )
    environment.tests["mark"] = lambda cell: isinstance(cell, Mark)
    environment.globals.update(
        AREAS=AREAS,
        FAILING=FAILING,
        WORDS=WORDS,
        plot={"width": plots.WIDTH, "height": plots.HEIGHT},
        map_width=treemap.WIDTH,
        quality_plots=quality_plots,
        time=format_time,
        percent=percent,
        problem_lines=problem_lines,
        BRIEF=BRIEF,
    )
    return environment.get_template("page.html.jinja")


def _charts(view: View, *, brief: bool, show_inputs: bool) -> Charts:
    height = _MAP_HEIGHT if brief else treemap.HEIGHT
    cards, maps, timed = [], [], list[tuple[str, Sides]]()
    worst: list[tuple[Disagreement, str]] = []
    for record in view.records:
        if isinstance(record, ModelSize):
            maps.append((record, list(treemap.tiles(record, height))))
        if isinstance(record, Comparison):
            most = [_MOST_CARDS] if brief else []
            cards += gallery.cards(record, *most, show_inputs=show_inputs)
            worst += worst_images(record) if show_inputs else []
        if isinstance(record, Benchmark | Comparison):
            timed += plots.slowest_first(record) if brief else timed_samples(record)
    drawn = timed[:_MOST_FIGURES] if brief else timed
    figures = [plots.figure(name, sides) for name, sides in drawn]
    errors = [error_chart(x) for x in view.records if isinstance(x, Diagnosis) and x.against]
    return Charts(cards, worst, maps, height, figures, len(timed) - len(drawn), errors)
