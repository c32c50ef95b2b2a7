"""The paper's claims beside our figures."""

from collections.abc import Callable

from pdebench_c2b.data.simulation import get_problem
from pdebench_c2b.paper import claims
from pdebench_c2b.paper.claims import RECIPES, Finding, Reproduction
from pdebench_c2b.problems import PAPER_PROBLEMS
from pdebench_c2b.report.sheets import Entry, Sheet
from pdebench_c2b.report.text import percent
from pdebench_c2b.results.published import ERROR_CLAIMS, TRANSFER_CLAIMS

_Row = list[Entry | str]


def claims_sheet(run: Reproduction) -> Sheet:
    """A row for each claim: the paper's figure, then ours and its verdict under each recipe."""
    header = [
        "claim",
        "paper",
        *(text for each in RECIPES for text in (each, f"{each} verdict")),
        "best classical",
    ]
    rows = [*_error_rows(run), *_transfer_rows(run), *_power_law_rows(run)]
    seeds = len(next(iter(run.curves("rte")[0].cells.values())).results)
    notes = [f"C2BNet under each recipe: the mean of {seeds} seeds, with a 95% interval."]
    if run.quick:
        notes.append("This is the quick version: its training is cut short, so do not cite its verdicts.")
    return Sheet("The paper's claims", header, rows, notes, text_columns=len(header))


def _error_rows(run: Reproduction) -> list[_Row]:
    rows: list[_Row] = []
    for claim in ERROR_CLAIMS:
        findings = [
            claims.judge_error(line.cells[claim.n], claim.error) for line in run.curves(claim.problem)
        ]
        error, model = min(
            (error, line.label)
            for line in run.table(claim.problem).lines
            if line.label in claims.CLASSICAL_MODELS and (error := line.cells[claim.n].error) is not None
        )
        name = f"{claim.problem} error, n = {claim.n}"
        rows.append([name, claim.wording, *_entries(findings, percent), Entry(percent(error), model)])
    return rows


def _transfer_rows(run: Reproduction) -> list[_Row]:
    rows: list[_Row] = []
    for claim in TRANSFER_CLAIMS:
        name = f"{claim.problem} {get_problem(claim.problem).default_mesh} → {claim.to_mesh}"
        finetuned, retrained = (run.curves(claim.problem, claim.to_mesh, how) for how in ("finetune", None))
        pairs = list(zip(finetuned, retrained, strict=True))
        findings = [claims.judge_transfer(*pair) for pair in pairs]
        rows.append(
            [Entry(name, "fine-tuned / retrained error"), "similar", *_entries(findings, "{:.2f}".format), ""]
        )
        claimed = [claim.tuned_parameters, claim.all_parameters]
        row: _Row = [Entry(name, "parameters trained"), _share(claimed)]
        for pair in pairs:
            counts = [line.cells[max(line.cells)].parameters or 0 for line in pair]
            row += [_share(counts), "reproduced" if counts == claimed else "not reproduced"]
        rows.append([*row, ""])
    return rows


def _power_law_rows(run: Reproduction) -> list[_Row]:
    curves: list[tuple[str, str, int | None, str | None]] = [
        (each, each, None, None) for each in PAPER_PROBLEMS
    ]
    curves += [
        (f"{each.problem} fine-tuned", each.problem, each.to_mesh, "finetune") for each in TRANSFER_CLAIMS
    ]
    rows: list[_Row] = []
    for name, problem, mesh, method in curves:
        findings = [claims.judge_power_law(line) for line in run.curves(problem, mesh, method)]
        theory = Entry("power law", f"(bound: {run.table(problem, mesh).theory_slope:.2f})")
        rows.append([f"{name} slope", theory, *_entries(findings, "{:.2f}".format), ""])
    return rows


def _entries(findings: list[Finding], shown: Callable[[float], str]) -> _Row:
    """Two cells for each finding: its figure, written by `shown`, and its verdict."""
    row: _Row = []
    for each in findings:
        interval = "" if each.low is None or each.high is None else f"[{shown(each.low)}, {shown(each.high)}]"
        row += [
            Entry("" if each.value is None else shown(each.value), interval),
            Entry(each.verdict, f"({each.reason})" if each.reason else ""),
        ]
    return row


def _share(counts: list[int]) -> str:
    return " of ".join(f"{count:,}" for count in counts)
