"""Runs a job on the ticks of a cron expression, in real time or for past dates."""
