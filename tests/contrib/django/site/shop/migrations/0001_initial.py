from django.db import migrations, models


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            name="Order",
            fields=[
                ("id", models.BigAutoField(primary_key=True)),
                ("lane", models.TextField()),
                ("token", models.TextField()),
            ],
            options={"db_table": "orders"},
        ),
    )
