"""Private machinery under the public functions: checks, backends and primitives."""
