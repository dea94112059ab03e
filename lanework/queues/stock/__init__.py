"""Jobs and schedules that something other than Lanework wrote: stock RQ, rq-scheduler, the direct call."""
