"""`cbir serve`."""

import os

import click

from cbir_dist.cli.options import cluster_options, index_argument
from cbir_dist.cli.output import say


@click.command()
@index_argument
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token."
)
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
    help="Also answer under this host name, as behind a proxy. Needs a token.",
)
@cluster_options
def serve(
    index: str,
    host: str,
    port: int,
    allowed_hosts: tuple[str, ...],
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Search and browse an index in a web browser.

    Where a token is needed, it is CBIR_TOKEN, or else a random one in the printed address.
    """
    from cbir_dist.cluster import Cluster
    from cbir_dist.web import server
    from cbir_dist.web.access import TOKEN_VARIABLE

    chosen = os.environ.get(TOKEN_VARIABLE) or None

    def announce(address: server.Address) -> None:
        # A browser never sends what follows #, so no proxy logs it.
        made = None if chosen else address.access.token
        click.echo(address.url + (f"#token={made}" if made else ""))
        if address.access.shared:
            say("This is plain HTTP: on a network that you do not trust, put TLS in front of it.")
        say("Open that address in a browser. Ctrl-C stops the server.")

    cluster = Cluster(None, scheduler, workers)
    server.serve(index, cluster, host, port, allowed_hosts, chosen, announce)
