"""The run history: its writer, which listens to engine events, and its reader."""
