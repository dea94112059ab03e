from django.apps import AppConfig
from probes import record


def note(name):
    def receiver(task_result, **_):
        record(name, task_result.id, task_result.status)

    return receiver


class ShopConfig(AppConfig):
    name = "shop"

    def ready(self):
        try:
            from django.tasks import signals
        except ImportError:
            from django_tasks import signals
        for name in ("task_enqueued", "task_started", "task_finished"):
            getattr(signals, name).connect(note(name), weak=False)
