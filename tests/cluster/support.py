"""Connecting to the ports of a cluster that a test has started."""

import http.client
import socket
import ssl
from contextlib import closing


def tls_variables(client):
    """The environment with which another client can join this one's cluster."""
    tls = client.security.get_tls_config_for_role("client")
    return {
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": tls["ca_file"],
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": tls["cert"],
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": tls["key"],
    }


def admitted(port, certificates):
    """Whether the server begins Dask's handshake with a client that has these certificates."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificates:
        context.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
    try:
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port))) as connection:
            return bool(connection.recv(1))
    except (ssl.SSLError, ConnectionResetError):
        return False


def http_status(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status
