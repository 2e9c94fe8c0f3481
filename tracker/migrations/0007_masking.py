from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tracker", "0006_access")]

    operations = [
        migrations.CreateModel(
            name="HiddenValue",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("value", models.TextField()),
                ("is_secret", models.BooleanField(default=False)),
            ],
            options={"ordering": ["id"]},
        ),
        migrations.AddField(model_name="project", name="public_logs", field=models.BooleanField(default=False)),
    ]
