"""Runs untrusted Python without privileges. docs/guide/code.md has the threat model.

`client` talks to a `zygote`, a clean interpreter that forks a `child` for each program and runs a `monitor`
on it. `environments.local` does the same with a `session_server`, whose child is an `interpreter` that keeps
its state, and may start with `libraries` loaded. `seccomp` compiles the filter for both clients. The rest run
in the servers, on the standard library alone.
"""
