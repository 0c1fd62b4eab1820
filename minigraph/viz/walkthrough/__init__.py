"""Backpropagation told step by step, in formulas and numbers. Start with `steps.py`."""
