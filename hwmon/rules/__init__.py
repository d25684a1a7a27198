"""Judgement: pure functions of recent history, what was learned, and the open findings."""
