"""The command that writes the report."""

from typing import Any

import click

from pdebench_c2b.cli import options as shared


@click.command("report")
@shared.stored_results
@click.option("--out", metavar="FOLDER", help="Where the report is written.  [default: RESULTS-DIR/report]")
def report_command(**options: Any) -> None:
    """Write an HTML report, with figures and tables for a paper.

    The page works offline. Beside it are its figures as PDF and PNG, and its tables as CSV and LaTeX.
    """
    from pdebench_c2b.report.page import write_report

    click.echo(write_report(**shared.given(options)))
