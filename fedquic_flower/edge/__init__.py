"""Live shares and trunk steering."""
