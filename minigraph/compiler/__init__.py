"""The passes that turn a graph into a plan. Nothing here knows which device will run it."""
