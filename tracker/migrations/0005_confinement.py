from typing import Any

import django.db.models.deletion
from django.db import migrations, models

APPROVED = "Approved the reproducer of "


def mark_what_maintainers_added(apps: Any, schema_editor: Any) -> None:
    """What needed approval came from a report or a triager, and so did a command that its report holds."""
    Case, Event, Reproducer = (apps.get_model("tracker", name) for name in ("Case", "Event", "Reproducer"))
    approvals = set(Event.objects.filter(kind="changed", text__startswith=APPROVED).values_list("issue", "text"))
    anywhere = {text for _, text in approvals}
    fields = ("reproducer", "issue", "name", "moved_at", "approved", "reproducer__command", "reported__command")
    own, others = set[int](), set[int]()
    for row in Case.objects.exclude(reproducer=None).values_list(*fields):
        reproducer, issue, name, moved, approved, command, reported = row
        needed_approval = APPROVED + name in anywhere if moved else (issue, APPROVED + name) in approvals
        is_own = approved and not needed_approval and command != reported
        (own if is_own else others).add(reproducer)
    for reproducer in own - others:
        Reproducer.objects.filter(pk=reproducer).update(by_maintainer=True)


class Migration(migrations.Migration):

    dependencies = [
        ('tracker', '0004_crossings'),
    ]

    operations = [
        migrations.AddField(
            model_name='environment',
            name='allowed_paths',
            field=models.JSONField(blank=True, default=list),
        ),
        migrations.AddField(
            model_name='environment',
            name='secrets',
            field=models.JSONField(blank=True, default=dict),
        ),
        migrations.AddField(
            model_name='reproducer',
            name='by_maintainer',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='reproducer',
            name='needs_reference',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='runner',
            name='confinement',
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name='reproducer',
            name='completed',
            field=models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to='tracker.reproducer'),
        ),
        migrations.AddField(
            model_name='reproducer',
            name='rtol',
            field=models.FloatField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name='reproducer',
            name='atol',
            field=models.FloatField(blank=True, null=True),
        ),
        migrations.RunPython(mark_what_maintainers_added, migrations.RunPython.noop),
    ]
