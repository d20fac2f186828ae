"""A fake clock whose `sleep` advances the time without waiting."""

from datetime import datetime


class FakeClock:
    def __init__(self, start):
        self.timestamp = datetime.fromisoformat(start).timestamp()

    def time(self):
        return self.timestamp

    def sleep(self, seconds):
        self.timestamp += seconds
