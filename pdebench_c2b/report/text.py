"""Numbers and titles as a reader sees them, in every table and plot."""

from pdebench_c2b.results.leaderboard import Cell, Line, Table
from pdebench_c2b.runtime.console import percentage, printable

METRIC_NAMES = {"l1": "relative L1 error", "l2": "relative L2 error", "max": "relative maximum error"}


def percent(fraction: float | None, digits: int = 3) -> str:
    if fraction is None:
        return ""
    value = 100 * fraction
    if value and not 1e-3 <= value < 1e5:
        mantissa, exponent = f"{value:.1e}".split("e")
        return f"{mantissa}e{int(exponent)}%"
    return (
        f"{value:.0f}%"
        if value >= 10**digits / 10 or not value
        else f"{value:#.{digits}g}%".replace(".%", "%")
    )


def seconds(value: float | None) -> str:
    if value is None:
        return ""
    return (
        f"{1000 * value:.3g} ms"
        if value < 0.9995
        else f"{value:.3g} s"
        if value < 999.5
        else f"{value:.0f} s"
    )


def error_text(cell: Cell) -> str:
    return f"failed {cell.failed}/{len(cell.results)}" if cell.failed else percent(cell.error)


def interval_text(cell: Cell) -> str:
    return "" if cell.half_width is None else f"±{percent(cell.half_width, 2)}"


def rank_text(cell: Cell) -> str:
    return "" if cell.rank is None else f"#{cell.rank}{'=' * cell.tied}{'?' * cell.too_few_seeds}"


def slope_text(line: Line) -> tuple[str, str]:
    slope = "" if line.slope is None else f"{line.slope:z.2f}"
    return slope, "" if line.slope_low is None else f"[{line.slope_low:z.2f}, {line.slope_high:z.2f}]"


def seeds_text(line: Line) -> str:
    counts = {len(cell.results) for cell in line.cells.values()}
    return f"{min(counts)}–{max(counts)}" if len(counts) > 1 else str(*counts)


def region_text(region: tuple[tuple[float, float], ...]) -> str:
    return ",".join(f"{low:g}:{high:g}" for low, high in region)


def title(table: Table) -> str:
    trial, data = table.trial, table.trial.data
    parts = [f"{data.problem}, mesh {data.mesh}"]
    if table.has_unusual_counts:
        parts += [f"non-standard data ({data.n_train} training and {table.data.n_test or '?'} test samples)"]
    parts += [f"region {region_text(data.region)}"] if data.region else []
    parts += [f"{100 * trial.noise:g}% noise" if trial.noise else "no noise"]
    parts += [f"{100 * trial.label_noise:g}% label noise"] if trial.label_noise else []
    parts += ["augmented"] if trial.is_augmented else []
    parts += (
        [f"tested on {trial.test_data.file}{' with no noise added' * (trial.test_noise == 0)}"]
        if trial.test_data
        else []
    )
    return printable(", ".join(parts))


def data_text(table: Table) -> str:
    files = filter(None, [table.trial.data, table.trial.test_data])
    return printable(", tested on ".join(f"{data.file} ({data.checksum[:8]})" for data in files))


def _version_notes(table: Table) -> list[str]:
    """Which of a model's several versions is the latest."""

    def finished(line: Line) -> float:
        return max(result.finished for cell in line.cells.values() for result in cell.results)

    latest = {line.trial.model: line.trial.version for line in sorted(table.lines, key=finished)}
    several = {line.trial.model for line in table.lines if line.trial.version != latest[line.trial.model]}
    return [f"The newest trials of {model} here are of version {latest[model]}." for model in sorted(several)]


def pretraining_notes(table: Table) -> list[str]:
    return [
        f"{line.label} was pretrained on {transfer.pretrain} samples of mesh {transfer.source.mesh}, "
        "so it is not ranked at a smaller n."
        for line in table.lines
        if (transfer := line.trial.transfer) and transfer.pretrain
    ]


def notes(table: Table) -> list[str]:
    """What a table's rows rest on, and the theory to read them against."""
    data, measured = table.trial.data, table.diagnostics
    scored = max(
        result.test_samples for line in table.lines for cell in line.cells.values() for result in cell.results
    )
    lines = [
        f"Data: {data_text(table)}, with {data.n_train} training and {scored} test samples.",
        *_version_notes(table),
    ]
    if data.latents:
        lines.append(f"Discretization error of the data: {percentage(table.data.discretization_error)}.")
    for line in table.lines:
        if errors := line.cells[n := max(line.cells)].field_errors:
            lines.append(f"{line.label} at n = {n}, field by field: {', '.join(map(percent, errors))}.")
    dimension = measured and measured.intrinsic_dimension
    known = [f"{data.latents} latents"] if data.latents else []
    known += [f"estimated dimension {dimension:.1f}"] if dimension else []
    if table.theory_slope is not None:
        lines.append(
            f"Slope in Theorem 2 of the C2BNet paper: {table.theory_slope:.3f} ({'; '.join(known)})."
        )
    if measured and table.floor is not None:
        lines.append(f"Projection floor with {measured.d_low} basis functions: {percent(table.floor)}.")
    if data.n_train in table.sizes:
        lines.append(
            f"At n = {data.n_train} all seeds share one training set, so intervals leave out its effect."
        )
    ranked = [[line.cells[n] for line in table.lines if line.competes_at(n)] for n in table.sizes]
    if any(len({len(cell.results) for cell in cells}) > 1 for cells in ranked):
        lines.append("Each model is compared with the best on the seeds that both have.")
    lines += pretraining_notes(table)
    for line in table.lines:
        results = [result for cell in line.cells.values() for result in cell.results]
        if failure := next((result.failure for result in results if result.failure), None):
            lines.append(f"{line.label} failed: {failure}")
        elif line.knows_the_pde:
            cost = sum(result.predict_seconds for result in results) / len(results)
            scope = f"scored on the first {results[0].test_samples} test samples, at {seconds(cost)} a sample"
            lines.append(f"{line.label} is a reference and is not ranked: {scope}.")
    return [printable(line) for line in lines]
