from django.db import migrations, models

from tracker.models.projects import HTTP_URL


class Migration(migrations.Migration):
    dependencies = [("tracker", "0027_reference_checks")]

    operations = [
        migrations.AddField("project", "check_pull_requests", models.BooleanField(db_default=False, default=False)),
        migrations.AddField(
            "project", "pre_releases", models.BooleanField("pre-releases", db_default=False, default=False)
        ),
        migrations.AddField(
            "project",
            "nightly_index",
            models.CharField(blank=True, db_default="", default="", max_length=1000, validators=[HTTP_URL]),
        ),
    ]
