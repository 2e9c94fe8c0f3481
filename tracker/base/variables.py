"""Reads the ALLCLOSE_ variables for the settings, and refuses a wrong value in one clear line."""

import logging
import os
import re
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from tracker.base.errors import UserError

MOST_SECONDS = 365 * 86400
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")


def whole_number(variable: str, default: int, most: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal() or int(text) > most:
        raise UserError(f"{variable} should be a whole number, at most {most:,}.")
    return int(text)


def seconds(variable: str, default: float) -> float:
    with suppress(ValueError):
        number = float(os.environ.get(variable, "").strip() or default)
        if 0 < number <= MOST_SECONDS:
            return number
    raise UserError(f"{variable} should be a number of seconds, above 0 and at most {MOST_SECONDS:,}.")


class Site(NamedTuple):
    url: str = ""
    scheme: str = ""
    netloc: str = ""
    host: str = ""  # as in a Host header, without the port


def site_address() -> Site:
    url = os.environ.get("ALLCLOSE_URL", "").strip().rstrip("/")
    if not url:
        return Site()
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not (host := parts.hostname):
        raise UserError("ALLCLOSE_URL should look like https://allclose.example.com.")
    return Site(parts.geturl(), parts.scheme, parts.netloc, f"[{host}]" if ":" in host else host)


def proxy_address(default: str) -> str:
    address = os.environ.get("ALLCLOSE_PROXY", "").strip() or default
    try:
        return address if address in ("", "*") else str(ip_address(address))
    except ValueError:
        raise UserError("ALLCLOSE_PROXY should be the one IP address that the proxy connects from, or *.") from None


class Store(NamedTuple):
    place: str
    is_given: bool
    backend: str
    options: dict[str, str | None]


def store_address(default: Path) -> Store:
    given = os.environ.get("ALLCLOSE_STORE", "").strip()
    if bucket := re.fullmatch(r"s3://(?P<name>[\w.-]+)(?P<prefix>(/\w[\w.-]*)*)/?", given, re.ASCII):
        options = {"bucket_name": bucket["name"], "location": bucket["prefix"].lstrip("/"), **_access_to_s3()}
        return Store(given, True, "tracker.models.store.bucket.Bucket", options)
    folder = Path(given or default).expanduser()
    if not folder.is_absolute():
        raise UserError("ALLCLOSE_STORE should be a folder's full path, or look like s3://BUCKET/PREFIX.")
    return Store(str(folder), bool(given), "tracker.models.store.folder.Folder", {"location": str(folder)})


def _access_to_s3() -> dict[str, str | None]:
    endpoint, region, access_key, secret_key = (
        os.environ.get(name, "").strip() or None
        for name in ("ALLCLOSE_S3_ENDPOINT", "ALLCLOSE_S3_REGION", "ALLCLOSE_S3_ACCESS_KEY", "ALLCLOSE_S3_SECRET_KEY")
    )
    if endpoint and not re.fullmatch(r"https?://([a-zA-Z0-9.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?", endpoint):
        raise UserError("ALLCLOSE_S3_ENDPOINT should look like https://s3.example.com, with no password in it.")
    if region and not re.fullmatch("[a-zA-Z0-9-]+", region):
        raise UserError("ALLCLOSE_S3_REGION should look like us-east-1.")
    place = {"endpoint_url": endpoint, "region_name": region}
    if not access_key and not secret_key:
        return place  # boto3 looks for keys in its usual places
    if not all(re.fullmatch("[!-~]+", key or "") for key in (access_key, secret_key)):
        raise UserError("Give both ALLCLOSE_S3_ACCESS_KEY and ALLCLOSE_S3_SECRET_KEY, each as one word of ASCII.")
    return place | {"access_key": access_key, "secret_key": secret_key, "security_token": None}


def advise_on_host(record: logging.LogRecord) -> bool:
    """Django logs an unknown host with a traceback, and names a setting that people here do not edit."""
    record.msg, record.args, record.exc_info = record.getMessage().replace("ALLOWED_HOSTS", "ALLCLOSE_HOSTS"), (), None
    return True
