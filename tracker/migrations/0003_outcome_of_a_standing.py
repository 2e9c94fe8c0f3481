from typing import Any

from django.db import migrations, models


def copy_outcomes(apps: Any, editor: Any) -> None:
    runs = apps.get_model("tracker", "Run")._base_manager.filter(pk=models.OuterRef("run"))
    standings = apps.get_model("tracker", "Standing").objects.using(editor.connection.alias)
    standings.exclude(run=None).update(outcome=models.Subquery(runs.values("outcome")))


class Migration(migrations.Migration):
    dependencies = [("tracker", "0002_indexes_for_pages")]

    operations = [
        migrations.AddField("standing", "outcome", models.CharField(blank=True, max_length=12)),
        migrations.RunPython(copy_outcomes, migrations.RunPython.noop),
    ]
