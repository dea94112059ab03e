from django.db import models


class Order(models.Model):
    lane = models.TextField()
    token = models.TextField()

    class Meta:
        db_table = "orders"
