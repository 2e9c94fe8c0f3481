from datetime import timedelta

from django.apps.registry import Apps
from django.db import migrations, models

MAINTAINER = 3
SAME_IMPORT = timedelta(minutes=5)


def find_maintainers_links(apps: Apps, schema_editor: object) -> None:
    """A link stays unnamed unless the history shows that a maintainer gave it, and no report did."""
    people = apps.get_model("tracker", "Person").objects
    everyone = set(people.values_list("username", flat=True))
    maintainers = set(people.filter(role=MAINTAINER, is_active=True).values_list("username", flat=True))
    issues = apps.get_model("tracker", "Issue").objects
    for issue in issues.exclude(upstream_number=None):
        link = issue.events.filter(kind="changed", text__startswith="Linked to ").order_by("pk").last()
        if link is None or not link.text.lower().startswith(f"linked to {issue.upstream_repository.lower()}#"):
            continue  # it has moved since
        # People are never renamed or deleted, so any other actor is Allclose itself or a user of the command line.
        is_allclose = link.actor in ("", "demo") or link.actor.startswith("label ")
        if link.actor not in maintainers and (link.actor in everyone or is_allclose):
            continue
        # An import made the link just before it stored its text. A text that GitHub gave never made one.
        pasted = issue.reports.exclude(source__regex=r"^https?://")
        if not pasted.filter(created_at__range=(link.created_at, link.created_at + SAME_IMPORT)).exists():
            issues.filter(pk=issue.pk).update(linked_by_maintainer=True)


def end_old_sign_ins(apps: Apps, schema_editor: object) -> None:
    apps.get_model("tracker", "Person").objects.filter(is_active=False).update(deactivations=1)
    links = apps.get_model("tracker", "Token").objects.filter(kind="sign_in")
    links.filter(models.Exists(links.filter(person=models.OuterRef("person"), pk__gt=models.OuterRef("pk")))).delete()


class Migration(migrations.Migration):

    dependencies = [
        ('tracker', '0005_confinement'),
    ]

    operations = [
        migrations.AddField(
            model_name='issue',
            name='linked_by_maintainer',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='person',
            name='deactivations',
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.RunPython(find_maintainers_links, migrations.RunPython.noop),
        migrations.RunPython(end_old_sign_ins, migrations.RunPython.noop),
    ]
