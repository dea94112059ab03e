"""Makes `ssl_ca_certs` and `ssl_ca_path` replace the system's authorities. redis-py adds them to those.

The difference matters with `ssl_check_hostname=off`, where any public certificate would otherwise pass.
"""

import logging
import ssl
from functools import cached_property
from typing import Any

import redis

from lanework.values.errors import ConfigError


class TlsConnection(redis.SSLConnection):
    """redis-py shares TLS contexts within a class, so this keeps Lanework's apart from an app's own."""


class Tls:
    """`options` are redis-py's keyword arguments."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options

    @cached_property
    def context(self) -> ssl.SSLContext:
        option = self.options.get
        try:
            context = ssl.create_default_context(cafile=option("ssl_ca_certs"), capath=option("ssl_ca_path"))
            if certfile := option("ssl_certfile"):
                context.load_cert_chain(certfile, option("ssl_keyfile"), option("ssl_password"))
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"A TLS file in the Redis URL cannot be loaded ({error}). "
                "Check ssl_ca_certs, ssl_certfile, ssl_keyfile and ssl_password."
            ) from None
        context.check_hostname = self.options["ssl_check_hostname"]
        context.verify_mode = ssl.CERT_NONE if option("ssl_cert_reqs") == "none" else ssl.CERT_REQUIRED
        return context

    def connect(self, raw: Any) -> None:
        """A blocking connection takes no context, but uses the shared one that has its settings."""
        files = (raw.certfile, raw.keyfile, raw.ca_certs, raw.ca_path)
        if not any(files):
            raw.connect_check_health()
            return
        context = self.context
        if share := getattr(redis.utils, "get_shared_ssl_context", None):
            settings = (type(raw), raw.cert_reqs, raw.check_hostname, (), (), raw.certificate_password)
            context = share(lambda: self.context, (*settings, None, None, None), files)
        raw.connect_check_health()
        if (raw.ca_certs or raw.ca_path) and not context.session_stats()["connect"]:
            logging.getLogger("lanework").warning(
                "With redis-py %s, the system's authorities are trusted beside those in the Redis URL.",
                redis.__version__,
            )
