from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('tracker', '0020_placing_builds'),
    ]

    operations = [
        migrations.AddField(
            model_name='casestatus',
            name='repeats_to_keep',
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name='issue',
            name='settled_at_run',
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name='issue',
            name='settled_under',
            field=models.CharField(blank=True, db_default='', default='', max_length=8),
        ),
    ]
