from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tracker", "0026_issue_similarity")]

    operations = [migrations.AddField("adhocrun", "checks_reference", models.BooleanField(default=False))]
