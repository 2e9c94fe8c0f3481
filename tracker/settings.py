"""One set of settings for a laptop and for a team. Environment variables make the difference."""

import os
from pathlib import Path

import dj_database_url

from tracker.base.errors import UserError
from tracker.base.home import home_folder, secret_key
from tracker.base.variables import (
    LOOPBACK_HOSTS,
    advise_on_host,
    proxy_address,
    seconds,
    site_address,
    store_address,
    whole_number,
)
from workers.protocol import IN_MEMORY, RUNNER_API

HOME = home_folder()
SECRET_KEY = os.environ.get("ALLCLOSE_SECRET_KEY") or secret_key(HOME)
SECRET_KEY_IS_GIVEN = bool(os.environ.get("ALLCLOSE_SECRET_KEY"))  # and so is no backup's to keep
REDIS_URL = os.environ.get("REDIS_URL", "")
BROKER_URL = REDIS_URL or IN_MEMORY
LEASE_SECONDS = seconds("ALLCLOSE_LEASE_SECONDS", default=30)  # of silence, before a runner loses its jobs
KEEP_DAYS = whole_number("ALLCLOSE_KEEP_DAYS", default=90, most=36500)  # before pruning; 0 keeps everything
_site = site_address()
SITE_URL = _site.url  # as people reach it
PUBLIC = False  # whether anyone may read; `serve --public` sets it

GITHUB_API = os.environ.get("ALLCLOSE_GITHUB_API", "").strip().rstrip("/")
GITHUB_API_VERSION = os.environ.get("ALLCLOSE_GITHUB_API_VERSION", "").strip()
GITHUB_TOKEN = os.environ.get("ALLCLOSE_GITHUB_TOKEN", "").strip()
GITHUB_APP_ID = os.environ.get("ALLCLOSE_GITHUB_APP_ID", "").strip()
GITHUB_APP_KEY = os.environ.get("ALLCLOSE_GITHUB_APP_KEY", "").strip()  # the key itself, or its path
GITHUB_WEBHOOK_SECRET = os.environ.get("ALLCLOSE_GITHUB_WEBHOOK_SECRET", "")

# A wheel carries templates and static files inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parent
_ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

DATABASES: dict[str, object]
if _database_url := os.environ.get("DATABASE_URL"):
    try:
        # Long-lived, as a new connection's first page is much slower than its next.
        _database = dict(dj_database_url.parse(_database_url, conn_max_age=3600, conn_health_checks=True))
    except ValueError:
        _database = {}
    if _database.get("ENGINE") not in ("django.db.backends.postgresql", "django.db.backends.sqlite3"):
        raise UserError("DATABASE_URL should look like postgresql://USER:PASSWORD@HOST/NAME.")
else:
    _database = {"ENGINE": "django.db.backends.sqlite3", "NAME": HOME / "allclose.sqlite3", "CONN_MAX_AGE": None}
if _database["ENGINE"] == "django.db.backends.sqlite3":
    _database["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",  # or transactions that read and then write fail as "locked"
        "timeout": 30,
        "init_command": "PRAGMA journal_mode=WAL;PRAGMA synchronous=NORMAL",
    }
elif _database["ENGINE"] == "django.db.backends.postgresql":
    _options = _database.get("OPTIONS")
    _database["OPTIONS"] = {"connect_timeout": 10} | (_options if isinstance(_options, dict) else {})
DATABASES = {"default": _database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

_store = store_address(default=HOME / "store")
STORE = _store.place  # where large files lie
STORE_SECRET = _store.options.get("secret_key") or ""
# A team's process may have a home that no other sees, or that ends with its container.
STORE_IS_KNOWN_TO_LAST = _store.is_given or not _database_url
STORAGES = {
    "default": {"BACKEND": _store.backend, "OPTIONS": _store.options},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
FILE_UPLOAD_TEMP_DIR = str(HOME)  # /tmp is often small, or in memory

INSTALLED_APPS = [
    "tracker.server.apps.TrackerConfig",
    "tracker.ops",  # for its `migrate` command
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",  # for its copy of htmx
    "ninja",  # or its docs page would load Swagger from a CDN
]
MIDDLEWARE = [
    "tracker.web.middleware.explain_untrusted_proxy",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "tracker.web.middleware.content_security_policy",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "tracker.web.middleware.ExplainOutage",
]
ROOT_URLCONF = "tracker.server.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "tracker.web.tags.frame",
            ],
            "builtins": [
                "django.templatetags.static",
                "django.contrib.humanize.templatetags.humanize",
                "tracker.web.tags",
            ],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_ASSETS / "static"]
WHITENOISE_USE_FINDERS = True

AUTH_USER_MODEL = "tracker.Person"
_more_hosts = os.environ.get("ALLCLOSE_HOSTS", "").replace(",", " ").split()
ALLOWED_HOSTS = [*LOOPBACK_HOSTS, *_more_hosts]
if SITE_URL:
    ALLOWED_HOSTS.append(_site.host)
    CSRF_TRUSTED_ORIGINS = [SITE_URL]

# Waitress takes the scheme and the client's address from this peer alone, so Django needs no SECURE_PROXY_SSL_HEADER.
TRUSTED_PROXY = proxy_address(default="127.0.0.1" if _site.scheme == "https" else "")
if _site.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = SECURE_HSTS_INCLUDE_SUBDOMAINS = True
    SECURE_SSL_HOST = _site.netloc
    SECURE_HSTS_SECONDS = whole_number("ALLCLOSE_HSTS_SECONDS", default=365 * 86400, most=2**31)
    SECURE_REDIRECT_EXEMPT = [r"^healthz$", r"^metrics$", f"^{RUNNER_API}"]  # these may come by a private network
    # HSTS preload binds a whole registered domain for years, which is for its owner to ask.
    SILENCED_SYSTEM_CHECKS = ["security.W021"]
elif _site.host in LOOPBACK_HOSTS or not (SITE_URL or _more_hosts):
    # These ask for TLS, and people reach this site on loopback only. Plain HTTP to any other host keeps its warnings.
    SILENCED_SYSTEM_CHECKS = ["security.W004", "security.W008", "security.W012", "security.W016"]
DATA_UPLOAD_MAX_MEMORY_SIZE = 64 * 2**20

USE_I18N = False
TIME_ZONE = "UTC"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django.request": {"level": "ERROR"},
        "django.security.DisallowedHost": {"filters": [advise_on_host]},
        "waitress.queue": {"level": "ERROR"},
    },
}
