"""`cbir serve`."""

import os
from typing import Any

import click

from cbir_dist.cli.options import cluster_options, index_argument, using_option
from cbir_dist.cli.output import say


@click.command()
@index_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    help="0: any free one.",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Also answer under this host name, as behind a proxy.",
)
@click.option("--no-token", is_flag=True, help="Let in every user of this machine. Loopback only.")
@click.option(
    "--filterable",
    multiple=True,
    metavar="COLUMN,...",
    help="Let requests filter on these columns.",
)
@click.option("--access-log", metavar="FILE", help="Append a JSON line a request. -: stderr.")
@using_option
@cluster_options
def serve(
    index: str,
    host: str,
    port: int,
    allowed_hosts: tuple[str, ...],
    no_token: bool,
    filterable: tuple[str, ...],
    **options: Any,
) -> None:
    """Search and browse an index in a web browser.

    Requests need a token: CBIR_TOKEN if that is set, or else a random one in the printed address.
    """
    from cbir_dist.web import server
    from cbir_dist.web.access import TOKEN_VARIABLE, new_secret

    chosen = os.environ.get(TOKEN_VARIABLE)
    token = None if no_token else chosen or new_secret()

    def announce(address: server.Address) -> None:
        # A browser never sends what follows #, so no proxy logs it. A chosen token outlasts this
        # run, so it stays out of the output, which may go to a log.
        click.echo(address.url + (f"#token={token}" if token and not chosen else ""))
        if address.access.shared:
            say("This is plain HTTP: on a network that you do not trust, put TLS in front of it.")
        say("Open that address in a browser. Ctrl-C stops the server.")

    columns = [name.strip() for names in filterable for name in names.split(",") if name.strip()]
    server.serve(index, host, port, allowed_hosts, token, announce, filterable=columns, **options)
