"""Whole training runs: their speed beside Stable-Baselines3 and SBX, and their scores."""
