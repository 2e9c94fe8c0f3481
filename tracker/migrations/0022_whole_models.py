from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('tracker', '0021_settled_issues'),
    ]

    operations = [
        migrations.AddField(
            model_name='adhocrun',
            name='criteria',
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name='case',
            name='criteria',
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name='environment',
            name='options',
            field=models.JSONField(blank=True, default=dict),
        ),
        migrations.AddField(
            model_name='reproducer',
            name='against',
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name='run',
            name='cosine',
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name='run',
            name='criteria',
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name='run',
            name='snr_db',
            field=models.FloatField(null=True),
        ),
    ]
