"""Many runs from one grid: planned, trained side by side, and selected among at a stated cost."""
