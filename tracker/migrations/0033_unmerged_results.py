from django.db import migrations, models

from tracker.models.fields import FigureField


class Migration(migrations.Migration):
    dependencies = [("tracker", "0032_releases")]

    operations = [
        migrations.AddField(
            "upload", "unmerged", models.CharField(blank=True, db_index=True, default="", max_length=100)
        ),
        migrations.AddField("upload", "pull", models.PositiveIntegerField(null=True)),
        migrations.AddField(
            "upload", "base", models.ForeignKey("tracker.revision", models.SET_NULL, null=True, related_name="+")
        ),
        migrations.RemoveConstraint("upload", "one_upload_per_log"),
        migrations.AddConstraint(
            "upload",
            models.UniqueConstraint(
                fields=("revision", "environment", "digest"), condition=models.Q(unmerged=""), name="one_upload_per_log"
            ),
        ),
        migrations.CreateModel(
            "UnmergedResult",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("upload", models.ForeignKey("tracker.upload", models.CASCADE, related_name="results")),
                ("case", models.ForeignKey("tracker.case", models.CASCADE, null=True, related_name="+")),
                ("test", models.CharField(max_length=500)),
                ("outcome", models.CharField(max_length=12)),
                ("mismatch_percent", FigureField(null=True)),
                ("max_abs_diff", FigureField(null=True)),
                ("log", models.TextField(blank=True)),
                ("before_outcome", models.CharField(blank=True, max_length=12)),
                ("before_percent", FigureField(null=True)),
                ("before_diff", FigureField(null=True)),
                ("change", models.CharField(max_length=12)),
                ("caveat", models.CharField(blank=True, max_length=200)),
            ],
        ),
    ]
