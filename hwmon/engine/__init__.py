"""Samples in, verdicts out: for a live machine, a recording or the demo."""
