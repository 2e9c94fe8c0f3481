"""The product's settings, with state in a temporary folder."""

import atexit
import os
import shutil
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["ALLCLOSE_HOME"] = tempfile.mkdtemp(prefix="allclose-tests-")
atexit.register(shutil.rmtree, os.environ["ALLCLOSE_HOME"], ignore_errors=True)
# Tests never touch a developer's own database, broker, store or GitHub.
_ours = ("DATABASE_URL", "REDIS_URL", "ALLCLOSE_URL", "ALLCLOSE_PROXY", "ALLCLOSE_SECRET_KEY", "ALLCLOSE_STORE")
for _name in (*_ours, *(name for name in os.environ if name.startswith(("ALLCLOSE_GITHUB", "ALLCLOSE_S3")))):
    os.environ.pop(_name, None)

from tracker.settings import *  # noqa: E402, F403
from tracker.settings import DATABASES, HOME  # noqa: E402

if os.environ.get("TEST_DATABASE") == "postgresql":  # conftest.py starts the server, and fills in its port
    DATABASES["default"] = {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "127.0.0.1",
        "USER": "allclose",
        "NAME": "postgres",
    }
else:
    # A file, since servers and workers reach the database from other threads.
    DATABASES["default"]["TEST"] = {"NAME": HOME / "test.sqlite3"}
    # PostgreSQL gives unordered rows in any order, so whatever counts on theirs should fail here too.
    DATABASES["default"]["OPTIONS"]["init_command"] += ";PRAGMA reverse_unordered_selects=ON"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
