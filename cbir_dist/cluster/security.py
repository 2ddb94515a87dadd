"""Keeping other users out of a cluster that we start. Whoever gets in can run code as its owner.

Dask has three ways in: its own ports, which here need mutual TLS; its HTTP servers, which have no
login and here are not started; and its scratch folder, from which it imports modules.
"""

import ssl
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import dask
from distributed import Scheduler, Security, Worker


class Credentials(NamedTuple):
    """A private key and its self-signed certificate, as PEM text, that one cluster shares."""

    key: str
    certificate: str

    @classmethod
    def generate(cls) -> "Credentials":
        """Dask's `Security.temporary` does this with an RSA key, which is slow to find."""
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "cbir-dist")])
        certificate = x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),  # clocks differ, and are set back
            not_valid_after=now + timedelta(days=3650),
        ).sign(key, hashes.SHA256())
        pem = serialization.Encoding.PEM
        private = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return cls(private.decode(), certificate.public_bytes(pem).decode())

    def __repr__(self) -> str:
        return "Credentials(…)"

    def security(self) -> Security:
        """Every setting is given, so that those made for another cluster do not apply."""
        roles = ("client", "scheduler", "worker")
        return Security(
            require_encryption=True,
            tls_ca_file=self.certificate,
            tls_ciphers=None,
            tls_min_version=ssl.TLSVersion.TLSv1_3,
            tls_max_version=None,
            **{f"tls_{role}_key": self.key for role in roles},
            **{f"tls_{role}_cert": self.certificate for role in roles},
        )


class _Private:
    """`scratch` is a folder that only this user can enter. Dask's default is shared by all."""

    local_directory: str

    def __init__(self, *arguments: Any, scratch: str, **options: Any) -> None:
        with dask.config.set({"temporary-directory": scratch}):
            super().__init__(*arguments, dashboard=False, **options)  # type: ignore[call-arg]
        with suppress(ValueError):  # once the folder is deleted, anyone could make it again
            sys.path.remove(self.local_directory)

    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Dask has no option for this: `dashboard=False` still serves tasks, logs and metrics."""


class PrivateScheduler(_Private, Scheduler):
    pass


class PrivateWorker(_Private, Worker):
    pass
