"""What `test_guards.py` needs to run `guard_cases.toml`."""
