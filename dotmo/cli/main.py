"""Entry point of the `dotmo` command. Subcommands import large libraries only when they run, so --help is fast."""

import gc
import importlib
import os
import sys
from argparse import ArgumentParser
from pathlib import Path

from dotmo.cli.native_stderr import suppress_native_stderr
from dotmo.errors import InputError, is_out_of_memory

COMMANDS = ("demo", "map", "match", "reconstruct", "render", "train", "evaluate")
HYDRA_COMMANDS = ("train", "evaluate")


def _dispatch_command(argv: list[str]) -> int:
    parser = ArgumentParser(prog="dotmo", description="Tone mapping that keeps feature matches.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    modules = {name: importlib.import_module(f"dotmo.cli.{name}") for name in COMMANDS}
    for name, module in modules.items():
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        if name not in HYDRA_COMMANDS:
            module.add_arguments(subparser)
    if argv and argv[0] in HYDRA_COMMANDS:
        return modules[argv[0]].run(argv[1:])
    args = parser.parse_args(argv)
    with suppress_native_stderr():
        return modules[args.command].run(args)


def main(argv: list[str] | None = None) -> int:
    """Run a command, and print input, I/O and out-of-memory errors as one line on stderr.

    Args:
        argv: Arguments without the program name. The default is `sys.argv[1:]`.

    Returns:
        The exit status: the command's own, 1 after an error, 130 after SIGINT, or 141 if stdout was closed.
    """
    try:
        try:
            return _dispatch_command(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()  # A flush error at interpreter exit could not be caught.
    except BrokenPipeError:  # The reading process, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except InputError as error:
        print(f"dotmo: {error}", file=sys.stderr)
    except OSError as error:
        print(f"dotmo: {error}; check the path, its permissions and the free space", file=sys.stderr)
    except KeyboardInterrupt:
        print("dotmo: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        print("dotmo: not enough memory; free some, or use smaller images or batches", file=sys.stderr)
    return 1


def program() -> int:
    """Run `main` with process-wide memory settings, which are appropriate only if dotmo owns the process."""
    # Huge pages reduce the time for a large image by a fifth. torch warns if the kernel does not support them.
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Make full garbage collections rare: each one traverses all objects that importing torch creates.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    return main()
