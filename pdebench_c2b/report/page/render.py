"""Fill the page's template. Every value is escaped, unless it is our own markup."""

from importlib.resources import files

import jinja2
from markupsafe import Markup

from pdebench_c2b.console import printable
from pdebench_c2b.report import text
from pdebench_c2b.report.curves import line_id
from pdebench_c2b.report.page import facts, overview
from pdebench_c2b.report.page.contents import Contents
from pdebench_c2b.version import __version__


def rendered(contents: Contents) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    lines = [line for each in contents.experiments for line in each.table.lines]
    results = [result for line in lines for result in facts.results_of(line)]
    colours = {printable(line.label): contents.palette[line]["color"] for line in lines}
    environment.filters |= {"line_id": line_id, "printable": printable, "percent": text.percent}
    environment.globals |= {"colours": dict(sorted(colours.items())), "standings": overview.standings}
    assets = files(__package__) / "assets"
    return environment.get_template("page.html").render(
        contents=contents,
        trials=len(results),
        failed=sum(result.failure is not None for result in results),
        shipped=sum(facts.origin(result) == facts.SHIPPED for result in results),
        version=__version__,
        metric_names=text.METRIC_NAMES,
        style=Markup((assets / "page.css").read_text(encoding="utf-8")),
        script=Markup((assets / "page.js").read_text(encoding="utf-8")),
    )
