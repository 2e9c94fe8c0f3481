from typing import Any

from django.db import migrations, models
from django.db.models.functions import Length


def measure(apps: Any, schema_editor: Any) -> None:
    apps.get_model("tracker", "Blob").objects.update(size=Length("content"))


class Migration(migrations.Migration):
    """Only makes room. The `migrate` command moves large content afterwards, so that a failure there stops nothing."""

    dependencies = [("tracker", "0023_followed_runtimes")]

    operations = [
        migrations.AddField("blob", "size", models.BigIntegerField(default=0)),
        migrations.AddField("blob", "put_at", models.DateTimeField(blank=True, null=True)),
        migrations.AlterField("blob", "content", models.BinaryField(null=True)),
        migrations.RunPython(measure, migrations.RunPython.noop),
    ]
