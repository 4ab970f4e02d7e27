"""Builds the native libraries and the wheels."""
