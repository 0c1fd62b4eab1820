"""Running graphs: executors, their feeds, and their state."""
