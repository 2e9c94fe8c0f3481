from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tracker", "0025_history_runs")]

    operations = [
        migrations.AddField("summary", "cosine", models.FloatField(null=True)),
        migrations.AddField("summary", "snr_db", models.FloatField(null=True)),
    ]
