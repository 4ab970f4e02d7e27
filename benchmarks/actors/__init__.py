"""Training with actors on Ray: its speed and memory, and a run on hosts that fail."""
