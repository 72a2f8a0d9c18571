"""Runs the command line in a process forked from one that has imported it, which saves a second for each call."""

import gc
import multiprocessing
import os
import subprocess
import sys
from tempfile import NamedTemporaryFile

from hcqfuzz.cli.main import main

COMMANDS = ["run", "minimize", "reproduce", "verify", "bisect", "report", "show", "status", "bugs", "devices", "plan"]
SEARCH_PATH = [*sys.path]  # before a test adds to it
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload([f"hcqfuzz.cli.{command}" for command in ["main", *COMMANDS]])


def child(words, folder, search_path, env, stdout, stderr):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, file in enumerate([stdout, stderr], 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = [main.__code__.co_filename, *words]
    sys.path[:] = [str(folder), *search_path]  # as `python -m` does
    status = main()
    gc.collect()  # which closes the store, as the interpreter's own exit would
    sys.exit(status)


def call(words, folder, env, seconds):
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        process = context.Process(target=child, args=(words, folder, SEARCH_PATH, env, stdout.name, stderr.name))
        process.start()
        process.join(seconds)
        process.kill()
        return subprocess.CompletedProcess(words, process.exitcode, stdout.read(), stderr.read())
