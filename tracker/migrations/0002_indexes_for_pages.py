from django.db import migrations, models

SIFTED = ("environment", "epoch", "voided", "purpose", "outcome", "mismatch_percent", "max_abs_diff")
BY_REVISION_ALONE = "tracker_run_revision_id_35d8b5e5"


class Migration(migrations.Migration):
    dependencies = [("tracker", "0001_initial")]

    operations = [
        migrations.AddIndex("case", models.Index(fields=["epoch"], name="cases_by_epoch")),
        migrations.AddIndex("event", models.Index(fields=["kind", "created_at"], name="events_by_kind")),
        migrations.AddIndex("event", models.Index(fields=["issue", "created_at"], name="events_by_time")),
        migrations.AddIndex("run", models.Index(fields=["revision", "case", *SIFTED], name="runs_by_revision")),
        # In SQL, because to alter a field on SQLite Django copies the whole table.
        migrations.RunSQL(
            f"DROP INDEX {BY_REVISION_ALONE}",
            f"CREATE INDEX {BY_REVISION_ALONE} ON tracker_run (revision_id)",
            state_operations=[
                migrations.AlterField(
                    "run",
                    "revision",
                    models.ForeignKey("tracker.revision", models.CASCADE, related_name="runs", db_index=False),
                )
            ],
        ),
    ]
