"""The `c2b-bench` command. It parses, calls the library and prints.

Each command imports the library inside its function, so that `--help` loads no numerical package.
"""

import contextlib
import io
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from pdebench_c2b.cli import checkpoints, datasets, studies
from pdebench_c2b.core.errors import BenchError
from pdebench_c2b.core.version import __version__
from pdebench_c2b.runtime.console import keep_dropped_interrupt, printable


class _Stop(click.ClickException):
    def __init__(self, message: object, exit_code: int = 1) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


@contextlib.contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        raise _Stop(error.format_message() + hint, error.exit_code) from None
    except (BenchError, OSError) as error:
        raise _Stop(error) from None
    except MemoryError:
        raise _Stop("Out of memory; ask for fewer samples, a coarser mesh or fewer --workers.") from None
    except KeyboardInterrupt:
        raise _Stop("Interrupted. Finished work is kept; the same command resumes.", 130) from None


class _Commands(click.Group):
    """Ends every expected error with one line and no traceback, and lists commands in their given order."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _one_line_errors():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _one_line_errors():
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    "c2b-bench",
    cls=_Commands,
    commands=[  # in the order of --help
        datasets.list_command,
        datasets.generate_command,
        studies.run_command,
        studies.leaderboard_command,
        studies.transfer_command,
        studies.reproduce_command,
        studies.report_command,
        datasets.info_command,
        datasets.plot_command,
        datasets.verify_command,
        datasets.import_command,
        datasets.export_command,
        studies.export_trials_command,
        studies.score_command,
        checkpoints.train_command,
        checkpoints.finetune_command,
        checkpoints.predict_command,
        datasets.check_command,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": str.lower,
        "max_content_width": 110,
    },
)
@click.version_option(__version__)
def cli() -> None:
    """Benchmark learned solvers of PDE inverse problems.

    \b
    c2b-bench generate rte --mesh 10
    c2b-bench run --model c2bnet
    """


def main() -> None:
    """The installed program: run `cli` on the process's arguments, printing UTF-8 whatever the locale."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.unraisablehook = keep_dropped_interrupt
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a batch system's stop is as clean as Ctrl-C
    cli(prog_name="c2b-bench")
