import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('tracker', '0030_checks'),
    ]

    operations = [
        migrations.AddField(
            model_name='outgoing',
            name='commit',
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name='outgoing',
            name='link',
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name='outgoing',
            name='status',
            field=models.CharField(blank=True, max_length=8),
        ),
        migrations.AlterField(
            model_name='outgoing',
            name='action',
            field=models.CharField(choices=[('comment', 'comment'), ('close', 'comment and close'), ('reopen', 'comment and reopen'), ('file', 'file an issue'), ('reply', 'reply'), ('report', 'comment or edit'), ('status', 'status')], max_length=8),
        ),
        migrations.AlterField(
            model_name='outgoing',
            name='event',
            field=models.OneToOneField(null=True, on_delete=django.db.models.deletion.CASCADE, related_name='outgoing', to='tracker.event'),
        ),
        migrations.AlterField(
            model_name='outgoing',
            name='in_doubt',
            field=models.CharField(blank=True, choices=[('comment', 'Comment'), ('state', 'State'), ('issue', 'Issue'), ('edit', 'Edit'), ('status', 'Status')], max_length=8),
        ),
        migrations.AlterField(
            model_name='outgoing',
            name='issue',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, related_name='outgoing', to='tracker.issue'),
        ),
        migrations.CreateModel(
            name='PullList',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('repository', models.CharField(max_length=200)),
                ('branch', models.CharField(max_length=255)),
                ('polled_at', models.DateTimeField(null=True)),
                ('read_until', models.DateTimeField(null=True)),
                ('etag', models.CharField(blank=True, max_length=200)),
                ('error', models.TextField(blank=True)),
                ('project', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='pull_list', to='tracker.project')),
            ],
        ),
        migrations.CreateModel(
            name='PullRequest',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('repository', models.CharField(max_length=200)),
                ('number', models.PositiveIntegerField()),
                ('state', models.CharField(choices=[('ready', 'Ready'), ('draft', 'Draft'), ('closed', 'Closed')], default='closed', max_length=8)),
                ('head', models.CharField(blank=True, max_length=64)),
                ('from_fork', models.BooleanField(default=True)),
                ('updated_at', models.DateTimeField(null=True)),
                ('has_news', models.BooleanField(default=False)),
                ('last_comment', models.BigIntegerField(default=0)),
                ('asked_by', models.CharField(blank=True, max_length=200)),
                ('approved_by', models.CharField(blank=True, max_length=200)),
                ('was_misnamed', models.BooleanField(default=False)),
                ('comment_id', models.BigIntegerField(null=True)),
                ('project', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='pull_requests', to='tracker.project')),
                ('trial', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='pull_requests', to='tracker.trial')),
            ],
            options={
                'ordering': ['id'],
            },
        ),
        migrations.AddField(
            model_name='outgoing',
            name='pull',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, related_name='outgoing', to='tracker.pullrequest'),
        ),
        migrations.AddConstraint(
            model_name='pullrequest',
            constraint=models.UniqueConstraint(fields=('project', 'repository', 'number'), name='one_row_per_pull'),
        ),
    ]
