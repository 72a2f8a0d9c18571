"""`hcqfuzz dashboard`."""

import ipaddress
import os
import re
import socket
from argparse import Namespace

import psutil
import uvicorn

from ..dashboard.app import make_app
from ..devices.spec import HOST
from ..errors import UserError
from .output import console, print_json, text
from .state import existing_store


def main(args: Namespace) -> int:
    existing_store(args)  # a folder that cannot be read is told now
    token, hosts = (
        os.environ.get("HCQFUZZ_TOKEN") or None,
        {"localhost", "127.0.0.1", "::1", args.host, *args.allow_host},
    )
    if token and not re.fullmatch(r"[\w.~-]{16,}", token, re.ASCII):
        raise UserError("HCQFUZZ_TOKEN must be at least 16 letters, digits or .-_~")
    try:
        family, *_, address = socket.getaddrinfo(args.host, args.port, type=socket.SOCK_STREAM)[0]
        if not ipaddress.ip_address(address[0]).is_loopback:
            if not token:
                raise UserError(f"{args.host} is not loopback, so it needs a token of your choice in HCQFUZZ_TOKEN")
            hosts |= {HOST, *(each.address for card in psutil.net_if_addrs().values() for each in card)}
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"cannot listen on {args.host}, port {args.port}: {getattr(error, 'strerror', error)}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{args.host}]' if ':' in args.host else args.host}:{listener.getsockname()[1]}/"
    if args.json:
        print_json({"url": url})
    else:
        console().print(text(f"The dashboard of {args.dir} is at {url}{'?token=…' * bool(token)}; Ctrl-C stops it."))
    app = make_app(args.dir.absolute(), hosts, token)
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2)).run([listener])
    return 0
