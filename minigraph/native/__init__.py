"""The compiled CPU backend: it writes a plan as C, builds it with the system's compiler, and runs it."""
