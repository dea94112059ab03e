"""Why a job is not running, and what would free it."""
