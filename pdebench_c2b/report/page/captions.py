"""What a reader must know to read each figure rightly."""

from pdebench_c2b.bench.leaderboard import Line, Table
from pdebench_c2b.bench.records import Examples, Result
from pdebench_c2b.console import printable
from pdebench_c2b.report import text
from pdebench_c2b.report.curves import paper_claims
from pdebench_c2b.report.page.facts import timing_notes
from pdebench_c2b.report.page.pictures import RESOLUTION


def errors(table: Table) -> str:
    caption = "Error against training samples: the mean over seeds, with 95% intervals."
    if claims := paper_claims(table):
        reported = " and ".join(f"{claim.wording} at n = {claim.n}" for claim in claims)
        caption += f" The C2BNet paper reports {reported}, on its own data."
    return caption


def costs(table: Table) -> str:
    notes = [
        "Error against wall-clock training time, with one point for each n.",
        *timing_notes(table),
    ]
    if any(line.is_reference for line in table.lines):
        notes.append("References are left out; the cost table gives their time for one prediction.")
    return " ".join(notes)


def samples(line: Line, result: Result, examples: Examples) -> str:
    """The samples were chosen by the dataset's own metric, whichever the report uses."""
    metric = examples.trial.data.metric
    errors = result.errors_by_sample()[metric]
    shown = " and ".join(
        f"the {kind} ({text.percent(errors[index])}, sample {index})"
        for kind, index in examples.samples.items()
    )
    unresolved = " Errors this small do not show on the scale." * (max(errors) < RESOLUTION / 10)
    return f"{_trial(line, examples)}: {shown} of the test set by {text.METRIC_NAMES[metric]}.{unresolved}"


def transfer(table: Table) -> str:
    meshes = sorted({line.trial.transfer.source.mesh for line in table.lines if line.trial.transfer})
    return f"From mesh {' or '.join(map(str, meshes))} to mesh {table.trial.data.mesh}, with 95% intervals."


def basis(line: Line, examples: Examples) -> str:
    count = len(examples.basis)
    return (
        f"{_trial(line, examples)}: its {count} largest learned basis functions, each scaled to a peak of 1."
    )


def _trial(line: Line, examples: Examples) -> str:
    return printable(f"{line.label} at n = {examples.trial.n}, seed {examples.trial.seed}")
