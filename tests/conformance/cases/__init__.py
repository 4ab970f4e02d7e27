"""The registry. Each module lists `CASES`, and `EXEMPT` for what is no function of tensors.

`EXEMPT` maps a public name to the test file that covers it instead.
"""
