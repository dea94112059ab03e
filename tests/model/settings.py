"""How the state machines are run. MODEL_EXAMPLES asks for more examples than the default."""

import os

from hypothesis import HealthCheck, Phase, settings


def seeded_settings(examples):
    return settings(
        max_examples=int(os.environ.get("MODEL_EXAMPLES", examples)),
        stateful_step_count=50,
        derandomize=True,
        phases=[Phase.generate],  # Shrinking a failure takes minutes.
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
