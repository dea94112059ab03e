from django.db import models


class OutboxRow(models.Model):
    """A job that was enqueued in a transaction, and that Redis is not yet known to have."""

    id = models.BigAutoField(primary_key=True)
    job_id = models.CharField(max_length=32, unique=True)
    task = models.TextField()
    queue = models.TextField()
    lane_key = models.CharField(max_length=32, blank=True)
    options = models.TextField()
    payload = models.BinaryField()
    created_at = models.DateTimeField()
    refusal = models.TextField(blank=True, default="")
    set_aside = models.BooleanField(default=False)

    class Meta:
        db_table = "lanework_outbox"
        default_permissions = ()
        indexes = (models.Index(fields=("lane_key", "id"), name="lanework_outbox_lane"),)

    def __str__(self) -> str:
        return f"{self.task} {self.job_id}"
