"""Numbers and titles as a reader sees them, in every table and plot. A missing number is an empty string."""

from collections.abc import Mapping

from pdebench_c2b.results.leaderboard import Cell, Table
from pdebench_c2b.results.metrics import METRICS, Metric
from pdebench_c2b.results.records import DatasetRecord, Region
from pdebench_c2b.runtime.console import printable

METRIC_NAMES = {name: metric.title for name, metric in METRICS.items()}
CORRUPTION_NAMES = {"test_noise": "test noise", "missing": "missing sensors", "outliers": "outliers"}


def title(table: Table) -> str:
    """The experiment, such as "heat, mesh 64, 1% noise, augmented", and any corruption of its test samples."""
    corruption = table.trial.corruption
    return fit_title(table) + (
        f", {100 * corruption[1]:g}% {CORRUPTION_NAMES[corruption[0]]}" if corruption else ""
    )


def fit_title(table: Table) -> str:
    """The part of the title that the tables of a robustness curve share."""
    trial = table.trial
    parts = [dataset_title(table), f"{100 * trial.noise:g}% noise" if trial.noise else "no noise"]
    if trial.label_noise:
        parts.append(f"{100 * trial.label_noise:g}% label noise")
    if trial.is_augmented:
        parts.append("augmented")
    if trial.test_data:
        is_bare = trial.test_noise == 0
        parts.append(f"tested on {_shift(trial.data, trial.test_data)}" + " with no noise added" * is_bare)
    return printable(", ".join(parts))


def dataset_title(table: Table) -> str:
    """The part of the title that the dataset alone decides."""
    data = table.data
    parts = [data.problem, f"mesh {data.mesh}", *_assignments(data.settings)]
    if table.has_unusual_counts:
        parts.append(f"non-standard data ({data.n_train} training and {data.n_test or '?'} test samples)")
    if data.region:
        parts.append(f"region {region_text(data.region)}")
    return printable(", ".join(parts))


def _shift(trained: DatasetRecord, tested: DatasetRecord) -> str:
    """Generated data is named by its settings, and other data by its file."""
    if not tested.latents or tested.problem != trained.problem or tested.settings == trained.settings:
        return tested.file
    return " ".join(_assignments(tested.settings)) or "the default settings"


def _assignments(settings: Mapping[str, object]) -> list[str]:
    return [
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in settings.items()
    ]


def data_text(table: Table) -> str:
    """The files behind a table, each with the start of its checksum."""
    files = filter(None, [table.trial.data, table.trial.test_data])
    return printable(", tested on ".join(f"{data.file} ({data.checksum[:8]})" for data in files))


def region_text(region: Region) -> str:
    """A box as `--region` takes it, such as "0:0.5,0:1"."""
    return ",".join(f"{low:g}:{high:g}" for low, high in region)


def error_text(cell: Cell) -> str:
    """The mean error, or how many of the seeds failed."""
    return f"failed {cell.failed}/{len(cell.results)}" if cell.failed else value(cell.metric, cell.error)


def interval_text(cell: Cell) -> str:
    """Such as "±0.25%". One seed has no interval."""
    return "" if cell.half_width is None else f"±{value(cell.metric, cell.half_width, 2)}"


def is_percent(metric: Metric) -> bool:
    """Whether its values are fractions, which are shown as percentages."""
    return metric.is_error or metric.name == "coverage"


def value(metric: Metric, number: float | None, digits: int = 3) -> str:
    """A score in the metric's own unit."""
    if is_percent(metric):
        return percent(number, digits)
    # Similarities crowd below 1, so they need a digit more.
    return "" if number is None else f"{number:z#.{digits + (digits > 2)}g}".removesuffix(".")


def rank_text(cell: Cell) -> str:
    """Such as "#2=": = if it cannot be told from the best, and ? if there are too few seeds to say."""
    return "" if cell.rank is None else f"#{cell.rank}{'=' * cell.tied}{'?' * cell.too_few_seeds}"


def percent(fraction: float | None, digits: int = 3) -> str:
    """0.0123 as "1.23%", to so many significant digits. Extremes take the form "5.0e-4%"."""
    if fraction is None:
        return ""
    value = 100 * fraction
    if value and not 1e-3 <= value < 1e5:
        mantissa, exponent = f"{value:.1e}".split("e")
        return f"{mantissa}e{int(exponent)}%"
    if not value or float(f"{value:.{digits}g}") >= 10 ** (digits - 1):
        return f"{value:.0f}%"
    return f"{value:#.{digits}g}%"


def times(ratio: float, digits: int = 3) -> str:
    """Such as "1.06×" or "1,200×"."""
    rounded = float(f"{ratio:.{digits}g}")
    return f"{rounded:,.0f}×" if 10 ** (digits - 1) <= rounded < 1e6 else f"{rounded:#.{digits}g}×"


def seconds(value: float | None) -> str:
    """A duration to three digits, in ms if it is under a second."""
    if value is None:
        return ""
    if value < 0.9995:
        return f"{1000 * value:.3g} ms"
    return f"{value:.3g} s" if value < 999.5 else f"{value:.0f} s"
