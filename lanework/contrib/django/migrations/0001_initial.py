from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("job_id", models.CharField(max_length=32, unique=True)),
                ("task", models.TextField()),
                ("queue", models.TextField()),
                ("lane_key", models.CharField(blank=True, max_length=32)),
                ("options", models.TextField()),
                ("payload", models.BinaryField()),
                ("created_at", models.DateTimeField()),
                ("refusal", models.TextField(blank=True, default="")),
                ("set_aside", models.BooleanField(default=False)),
            ],
            options={
                "db_table": "lanework_outbox",
                "default_permissions": (),
                "indexes": [models.Index(fields=["lane_key", "id"], name="lanework_outbox_lane")],
            },
        ),
    )
