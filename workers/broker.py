"""Reaching Redis. Every connection takes its address from here, so that rediss:// always checks the certificate."""

import ssl
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode, urlsplit

from workers.errors import SettingError

if TYPE_CHECKING:
    from redis import Redis

SECONDS_TO_ANSWER = 2
# Spelt out, since kombu checks nothing unless told, and redis-py before 6 checks no host name.
CHECKS = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
INVALID = "REDIS_URL is not a valid address. Write it as redis://:PASSWORD@HOST/0, with the password percent-encoded."
TRUST_REMEDY = (
    "REDIS_URL must give a host that the certificate names. For a private authority, add ?ssl_ca_certs=FILE to it."
)


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:  # its message may hold a part of the password
        raise SettingError(INVALID) from None
    if ";" in url:  # kombu would take what follows for a second address
        raise SettingError(INVALID)
    options = dict(parse_qsl(parts.query))
    if parts.scheme != "rediss":
        if any(name.startswith("ssl") for name in options):
            raise SettingError("REDIS_URL has options for TLS, so it must start with rediss://.")
        return url
    for name, value in CHECKS.items():
        if options.get(name, value).lower().removeprefix("cert_") != value:
            raise SettingError(f"REDIS_URL cannot turn off the check of certificates with {name}. {TRUST_REMEDY}")
    if authority := options.get("ssl_ca_certs"):
        try:
            ssl.create_default_context(cafile=authority)
        except (OSError, ValueError):
            raise SettingError(f"No certificate can be read from {authority}, which REDIS_URL names.") from None
    return f"rediss://{parts.netloc}{parts.path}?{urlencode(options | CHECKS)}"


def connect(url: str) -> "Redis":
    """For one quick question."""
    from redis import Redis  # slow to import, and a laptop needs none
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    address = checked_url(url).replace("redis+socket://", "unix://")  # Celery's name for it
    limits = {"socket_timeout": SECONDS_TO_ANSWER, "socket_connect_timeout": SECONDS_TO_ANSWER}
    try:
        client: Redis = Redis.from_url(address, retry=Retry(NoBackoff(), 0), **limits)
        client.connection_pool.make_connection()  # opens nothing, but refuses an unknown option
    except (TypeError, ValueError):
        raise SettingError(INVALID) from None
    return client


def check_before_starting(url: str) -> None:
    """A Redis that is away is worth waiting for. A wrong address or certificate is not."""
    if not checked_url(url).startswith("rediss://"):
        return
    from redis import RedisError

    try:
        with connect(url) as client:
            client.ping()
    except RedisError as error:
        if problem := distrust(error):
            raise SettingError(f"{problem} {TRUST_REMEDY}") from None


def distrust(error: BaseException | None) -> str:
    """What is wrong with the certificate, if that is behind the error."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"Redis's certificate does not verify: {error.verify_message.rstrip('.')}."
    return distrust(error.__cause__ or error.__context__) if error else ""


def explain(error: Exception) -> str:
    return f"{problem} {TRUST_REMEDY}" if (problem := distrust(error)) else str(error)
