from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tracker", "0031_pull_requests")]

    operations = [
        migrations.AddField("revision", "is_nightly", models.BooleanField(db_default=False, default=False)),
        migrations.AddField("revision", "withdrawn", models.BooleanField(db_default=False, default=False)),
        migrations.AddField(
            "issue", "fixed_in", models.CharField(blank=True, db_default="", default="", max_length=255)
        ),
        migrations.CreateModel(
            "ReleaseTag",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=255)),
                ("commit", models.CharField(max_length=64)),
                ("project", models.ForeignKey("tracker.project", models.CASCADE, related_name="release_tags")),
                ("base", models.ForeignKey("tracker.revision", models.SET_NULL, null=True, related_name="+")),
            ],
            {"constraints": [models.UniqueConstraint(fields=("project", "name"), name="one_release_tag_per_name")]},
        ),
    ]
