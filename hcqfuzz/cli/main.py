"""Parses the command line. A command's module is imported only when it runs, to start quickly."""

import argparse
import gc
import os
import sqlite3
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from ..errors import UserError
from ..text import printable
from .options import RUN_OPTIONS, add_options, path, resolve_options

PLANNING = ["spec", "specs", "device", "set", "scale", "tinygrad", "memory_limit"]
RERUNNING, RERUNNING_FROM_FILE = ["specs", "device", "tinygrad", "jobs"], ["specs", "kernel_log"]
# What `compare` has in place of the flags of `run` that it lacks.
ONE_CAMPAIGN: dict[str, object] = dict.fromkeys(("ray", "runs", "follow", "reset_command")) | {
    "no_minimize": True,
    "no_experimental": True,
}
ONE_CAMPAIGN |= {"repeat_share": 0, "random_share": 0, "disk_budget": 10 << 30}
TARGET_HELP = "a run id (r12), a bug id (b3) or a run's seed"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def build_parser() -> Parser:
    parser = Parser(
        prog="hcqfuzz", description="Fuzzes tinygrad with BERT training. Start with `hcqfuzz run --for 3m`."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    def options(sub: argparse.ArgumentParser, *names: str, from_file: Sequence[str] | None = None) -> None:
        add_options(sub, [*names, "dir"], [*(names if from_file is None else from_file), "dir"])
        sub.add_argument("--config", type=path, metavar="FILE", help="lab settings (default: ./hcqfuzz.toml)")
        sub.add_argument("--json", action="store_true", help="print JSON, and nothing else, on stdout")

    def seeding(sub: argparse.ArgumentParser, seed_help: str) -> None:
        sub.add_argument("--seed", metavar="N", help=seed_help)
        sub.add_argument("--plain", action="store_true", help="leave every knob that is not pinned at its plain value")

    sub = command("run", "fuzz BERT, or the command after --, until stopped or for as long as asked")
    seeding(sub, "the campaign's seed, which the runs' seeds are drawn from (default: $SEED, or random)")
    sub.add_argument("--no-minimize", action="store_true", help="spend no device time on minimising and verifying bugs")
    sub.add_argument("--no-cache", action="store_true", help="schedule and build every kernel afresh in every run")
    sub.add_argument("--no-experimental", action="store_true", help="leave out the settings of unfinished features")
    options(sub, *RUN_OPTIONS)

    sub = command("compare", "find the failures that a change to tinygrad adds: exits 0 none, 1 some, 2 cannot tell")
    sub.add_argument(
        "base", nargs="?", metavar="BASE", help="a folder that holds tinygrad, or a revision of --tinygrad"
    )
    sub.add_argument("head", nargs="?", metavar="HEAD", help="likewise; one alone is compared with its merge base")
    sub.add_argument("--seed", metavar="N", help="the campaign's seed (default: $SEED, or random)")
    sub.add_argument("--fail-fast", action="store_true", help="stop at the first small program that the change breaks")
    sub.add_argument("--markdown", action="store_true", help="print the answer for a pull request")
    options(sub, *PLANNING, "for", "jobs", "junit", from_file=["specs", "tinygrad", "memory_limit", "kernel_log"])
    sub.set_defaults(**ONE_CAMPAIGN)

    sub = command("plan", "print what a spec and a seed would run")
    seeding(sub, "the run's seed")
    options(sub, *PLANNING, from_file=PLANNING[1:])

    sub = command("reproduce", "run a failure again: exits 0 passed, 1 failed the same way, 3 another way")
    sub.add_argument("target", nargs="?", help=TARGET_HELP)
    sub.add_argument("--times", metavar="N", default="1", help="how often (default: 1)")
    sub.add_argument("--search", action="store_true", help="let BEAM search afresh instead of replaying its choices")
    seeding(sub, "with --spec, in place of a target: the run's seed")
    options(sub, *PLANNING, "ray", from_file=[*RERUNNING_FROM_FILE, "ray"])

    def on_bug(name: str, summary: str) -> argparse.ArgumentParser:
        sub = command(name, summary)
        sub.add_argument("target", metavar="BUG", help="a bug id, or the id or seed of one of its runs")
        return sub

    sub = on_bug("minimize", "find the fewest settings that a bug needs")
    options(sub, *RERUNNING, "ray", from_file=[*RERUNNING_FROM_FILE, "ray"])

    sub = on_bug("bisect", "find the commit that brought a bug in, or, if --good is the newer one, that fixed it")
    sub.add_argument("--good", required=True, metavar="REV", help="a commit without the bug")
    sub.add_argument("--bad", required=True, metavar="REV", help="a commit with it")
    options(sub, *RERUNNING, from_file=[*RERUNNING_FROM_FILE, "tinygrad"])

    sub = command("verify", "replay bugs, and mark those that no longer show as fixed")
    sub.add_argument("targets", nargs="*", metavar="BUG", help="default: all that are open")
    options(sub, *RERUNNING, "ray", from_file=[*RERUNNING_FROM_FILE, "tinygrad", "ray"])

    sub = on_bug("report", "write a bug up for tinygrad's tracker, with a reproducer")
    sub.add_argument("--test", action="store_true", help="print the bug's script as a test for tinygrad's suite")
    options(sub)

    sub = on_bug("ignore", "set a bug aside")
    sub.add_argument("--reason", help="why")
    sub.add_argument("--undo", action="store_true", help="open it again")
    options(sub)

    options(command("bugs", "list the bugs found so far"))

    sub = command("coverage", "show which of tinygrad's branches and rewrite rules small programs have reached")
    sub.add_argument(
        "files", nargs="*", metavar="FILE", help="list the lines never reached in files with this in their name"
    )
    options(sub)

    sub = command("show", "show a bug or a run")
    sub.add_argument("target", help=TARGET_HELP)
    options(sub)

    sub = command("status", "show what is running, and the totals")
    sub.add_argument("--watch", action="store_true", help="keep it up to date")
    options(sub)

    sub = command("matrix", "tabulate precision x devices x strategy for this machine, and catch slowdowns")
    sub.add_argument("--save-baseline", action="store_true", help="store the mean of three runs of each cell")
    sub.add_argument("--markdown", action="store_true", help="print the table as Markdown")
    options(sub, *PLANNING[1:], "mode", "precision", "gpus", "strategy", "tolerance", "fail_on", "kernel_log")

    sub = command("prepare", "make a BASEDIR for pretraining from plain text")
    sub.add_argument("texts", nargs="+", type=path, metavar="FILE", help="UTF-8 text; a blank line ends a document")
    sub.add_argument("--out", required=True, type=path, metavar="FOLDER", help="a new or empty one")
    sub.add_argument(
        "--tokenizer", help="a vocab.txt, its folder, or a Hugging Face name (default: bert-base-uncased's)"
    )
    sub.add_argument("--seq-len", metavar="N", default="512", help="tokens in a sample (default: 512)")
    sub.add_argument("--predictions", metavar="N", help="the most masked words in one (default: 15%% of its length)")
    sub.add_argument("--seed", metavar="N", default="0", help="of the pairing and masking (default: 0)")
    options(sub)

    options(
        command("dashboard", "serve the web page, its JSON API and Prometheus metrics"), "host", "port", "allow_host"
    )

    sub = command("specs", "list the specs, or one spec's knobs")
    sub.add_argument("name", nargs="?", help="the spec whose knobs to list")
    sub.add_argument("--check", action="store_true", help="name the settings that nothing reads")
    options(sub, "specs", "device", "scale", "tinygrad")

    sub = command("devices", "list the devices, lend one out, or take one back into use")
    sub.add_argument("action", nargs="?", choices=["drain", "release"])
    sub.add_argument("ids", nargs="*", metavar="ID", help="like CUDA:0")
    options(sub, "specs", "tinygrad", "ray")

    sub = command("doctor", "say whether this machine is ready, and what to do if not: exits 0 ready, 1 not")
    options(sub, "specs", "device", "tinygrad", "kernel_log")

    sub = command("triage", "triage a log from anywhere, or the stored runs again")
    sub.add_argument("log", nargs="?", type=path, help="a file, or - for standard input")
    sub.add_argument("--exit-code", type=int, metavar="N", help="the command's exit code, if known")
    sub.add_argument(
        "--kernel-log", type=path, metavar="FILE", dest="kernel_file", help="dmesg or journalctl -k output"
    )
    sub.add_argument("--stored", action="store_true", help="apply today's rules to the runs in the state folder")
    options(sub)
    return parser


def parse(words: Sequence[str]) -> argparse.Namespace:
    """For `run` and `compare`, what follows `--` is a command, and is left as it is."""
    end = words.index("--") if "--" in words and words[0] in ("run", "compare") else len(words)
    if end == len(words) - 1:
        raise UserError("there is no command after --")
    return build_parser().parse_args(words[:end], argparse.Namespace(words=words[end + 1 :]))


def main(argv: Sequence[str] | None = None) -> int:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the cores are for the runs
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        resolve_options(args)
        gc.disable()  # imports make many objects, and none that are garbage
        command = import_module(f"{__package__}.{args.command}")
        gc.freeze()
        gc.enable()
        status: int = command.main(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's own flush fails again
        return 141
    except (UserError, OSError, sqlite3.DatabaseError) as error:
        problem = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        source = "the state folder's database: " if isinstance(error, sqlite3.Error) else ""
        print(f"hcqfuzz: {source}{printable(str(problem))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
