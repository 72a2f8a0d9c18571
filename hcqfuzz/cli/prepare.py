"""`hcqfuzz prepare`. The work is the trainer's, beside the code that reads the result."""

import shlex
import sys
from argparse import Namespace
from importlib import import_module

import numpy as np

from ..errors import UserError
from ..outputs.wording import command
from ..paths import SHIPPED
from .context import parse_seed
from .options import whole_number
from .output import console, print_json, text


def main(args: Namespace) -> int:
    length = whole_number(8, 1 << 16)(args.seq_len)
    predictions = whole_number(1, length)(args.predictions or str(length * 15 // 100))
    sys.path.insert(0, str(SHIPPED / "examples/mlperf"))
    files, prepare, report = (import_module(f"bert.{name}") for name in ("inputs.files", "inputs.prepare", "report"))
    try:
        tokenizer = files.load_tokenizer(args.tokenizer or files.USUAL_TOKENIZER)
        preparer = prepare.Preparer(tokenizer, length, predictions, np.random.default_rng(parse_seed(args.seed)))
        counts = preparer.write(args.texts, args.out)
    except report.Failure as failure:
        raise UserError(failure.fields["title"]) from None
    if args.json:
        print_json({"path": str(args.out), **counts})
    else:
        line = command(f"run --spec TrainBertShort --set BASEDIR={shlex.quote(str(args.out))}", args.dir)
        samples = f"{counts['train_samples']} samples to train on and {counts['eval_samples']} to evaluate"
        console().print(text(f"Wrote {samples}. Next: `{line}`."), soft_wrap=True)
    return 0
