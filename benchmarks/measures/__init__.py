"""Every measure, in the order of the report. To add one, write a `Measure` and put it in a set here."""

from benchmarks.measures import (
    calling,
    choosing,
    features,
    interfaces,
    isolation,
    pages,
    producing,
    scale,
    shards,
    throughput,
    waiting,
    workflows,
)

SETS = {
    "features": (
        *features.MEASURES,
        *calling.MEASURES,
        *interfaces.MEASURES,
        *choosing.MEASURES,
        *workflows.MEASURES,
    ),
    "peers": (*throughput.MEASURES, *producing.MEASURES, waiting.LATENCY),
    "scale": (*scale.MEASURES, *isolation.MEASURES, pages.MEASURE, shards.MEASURE, waiting.CHILD_RECOVERY),
    "slow": (waiting.SLOW,),
}
MEASURES = {measure.name: measure for measures in SETS.values() for measure in measures}
ROWS = {row.key: row for measure in MEASURES.values() for row in measure.rows}
