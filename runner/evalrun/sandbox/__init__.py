"""Runs untrusted Python without privileges. docs/code.md has the threat model.

`client` talks to a `zygote`, a clean interpreter that forks a `child` for each program and has a `watch`
kept on it. All but `client` run in the zygote, and import only the standard library.
"""
