"""The merges that the tracker has made."""

from django.db import models


class Merge(models.Model):
    """What makes a revision the result of merging an unmerged commit into the branch's head. No remote has it."""

    revision = models.OneToOneField("Revision", models.CASCADE, primary_key=True, related_name="made_by")
    base = models.ForeignKey("Revision", models.CASCADE, related_name="+")
    merged = models.ForeignKey("Revision", models.CASCADE, related_name="+")
    pack = models.BinaryField()  # as in protocol.Merge
