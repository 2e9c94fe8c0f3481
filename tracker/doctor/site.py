from django.conf import settings
from django.core.checks import Tags, run_checks

from tracker.doctor.findings import Finding, Level
from tracker.text import without_credentials


def check() -> Finding:
    """The findings of `manage.py check --deploy`, which an installed wheel has no manage.py for."""
    found = {
        each.id for each in run_checks(tags=[Tags.security], include_deployment_checks=True) if not each.is_silenced()
    }
    if "security.W009" in found:
        return Finding(
            Level.WARNING, "site", "The secret key is weak.", "Give ALLCLOSE_SECRET_KEY 50 random characters."
        )
    if not settings.SECURE_SSL_REDIRECT:
        if not found:
            return Finding(Level.OK, "site", "People reach it on loopback only.")
        remedy = "Put a TLS proxy in front, and set ALLCLOSE_URL to its https:// address."
        return Finding(Level.WARNING, "site", "Passwords and tokens cross the network in plain HTTP.", remedy)
    if found:
        return Finding(Level.WARNING, "site", "Browsers are not told to keep to HTTPS.", "Unset ALLCLOSE_HSTS_SECONDS.")
    address = without_credentials(settings.SITE_URL)
    return Finding(Level.OK, "site", f"Set up for {address}, with a proxy at {settings.TRUSTED_PROXY} (not tried).")
