"""What `list` and `info` show."""

from pdebench_c2b.core.limits import readable_bytes
from pdebench_c2b.core.settings import settings_of
from pdebench_c2b.models import MODELS
from pdebench_c2b.problems import PROBLEMS
from pdebench_c2b.report.sheets import Entry, Sheet
from pdebench_c2b.runtime.console import percentage
from pdebench_c2b.runtime.files import PathLike, existing_file, is_checkpoint
from pdebench_c2b.runtime.plugins import Registry

_CHECKED_AT_ONCE_BYTES = 2**27


def problem_sheet() -> Sheet:
    """The built-in problems with their defaults, then those that other packages install."""
    rows: list[list[Entry | str]] = []
    for name in PROBLEMS.built_in:
        problem = PROBLEMS.find(name).cls()
        described = Entry(PROBLEMS.summary(name), _assignments(settings_of(problem)))
        rows.append([name, str(problem.default_mesh), problem.metric, f"{100 * problem.noise:g}%", described])
    rows += [[name, "", "", "", location] for name, location in _installed(PROBLEMS)]
    return Sheet(
        "Problems", ["name", "mesh", "metric", "noise", "what it is, and its settings"], rows, text_columns=5
    )


def model_sheet() -> Sheet:
    """The built-in models, then those that other packages install."""
    rows = [(name, MODELS.summary(name)) for name in MODELS.built_in] + _installed(MODELS)
    return Sheet("Models", ["name", "what it is"], rows, text_columns=2)


def file_facts(path: PathLike) -> dict[str, object]:
    """What a dataset or checkpoint file holds, by heading. A small dataset's checksum is checked."""
    path = existing_file(path)
    facts = _checkpoint_facts(path) if is_checkpoint(path) else _dataset_facts(path)
    return {"file": f"{path} ({readable_bytes(path.stat().st_size)})"} | facts


def _dataset_facts(path: PathLike) -> dict[str, object]:
    from pdebench_c2b.data.file import load, read_layout

    layout, checksum = read_layout(path)
    is_checked = len(layout) * layout.sample_bytes <= _CHECKED_AT_ONCE_BYTES
    if is_checked:
        load(path, lazy=True)  # raises if the checksum is wrong
    provenance, names = layout.provenance, layout.latent_names
    is_generated = provenance.origin == "generated"
    origin = f"version {provenance.problem_version}, seed {provenance.seed}" if is_generated else "imported"
    return {
        "problem": f"{provenance.problem} ({origin})",
        "settings": _assignments(provenance.settings),
        "samples": f"{layout.n_train} train, {layout.n_test} test",
        "observation": layout.observation_grid,
        "target": f"{layout.target_grid} (mesh {provenance.mesh})",
        "latents": f"{len(names)}: {', '.join(names[:10])}{', …' * (len(names) > 10)}" if names else "none",
        **({"discretization error": percentage(provenance.discretization_error)} if is_generated else {}),
        "metric": provenance.metric,
        "noise": f"{100 * provenance.noise:g}% by default, added when a trial runs",
        "written by": f"pdebench-c2b {provenance.package_version}",
        "checksum": f"{checksum} ({'correct' if is_checked else 'not checked here: run `verify`'})",
    }


def _checkpoint_facts(path: PathLike) -> dict[str, object]:
    from pdebench_c2b.bench.checkpoint import StoredCheckpoint

    stored = StoredCheckpoint.read(path)
    header, layout = stored.header, stored.layout
    facts: dict[str, object] = {
        "model": header.model
        + ", augmented" * stored.is_augmented
        + "; name its class to load it" * header.is_users,
        "settings": _assignments(header.settings),
        "observation": layout.observation_grid,
        "target": layout.target_grid,
    }
    for step, each in enumerate(header.history):
        facts[f"fine-tuning {step}" if step else "training"] = (
            f"{each.n} samples of {each.data.file} ({each.data.checksum[:8]}), seed {each.seed}, noise {each.noise:g}"
        )
    return facts


def _installed(registry: Registry) -> list[tuple[str, str]]:
    return [
        (name, f"installed: {place}")
        for name, place in registry.installed().items()
        if name not in registry.built_in
    ]


def _assignments(settings: dict[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items() if value is not None) or "none"
