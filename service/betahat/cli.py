"""The `betahat` command."""

import argparse
from collections.abc import Sequence

from betahat.api.serve import serve
from betahat.settings import PREFIX, Settings


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="betahat", description="Multiple linear regression over HTTP.")
    commands = parser.add_subparsers(dest="command", required=True)
    serving = commands.add_parser(
        "serve", help="run the service", epilog=f"Settings are {PREFIX}* environment variables."
    )
    serving.add_argument("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    serving.add_argument("--port", type=int, default=8000, help="port to listen on (default: %(default)s)")
    serving.add_argument("--workers", type=int, default=1, help="number of processes (default: %(default)s)")
    commands.add_parser("openapi", help="print the OpenAPI document")
    options = parser.parse_args(arguments)
    if options.command == "openapi":
        _print_openapi()
    elif options.workers < 1 or not 0 <= options.port <= 65535:
        serving.error("--workers must be at least 1, and --port from 0 to 65535")
    else:
        serve(options.host, options.port, options.workers)


def _print_openapi() -> None:
    import json

    from betahat.api.app import create_app

    print(json.dumps(create_app(Settings()).openapi(), indent=1))
