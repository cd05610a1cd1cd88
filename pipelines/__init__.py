"""Plan, run and report: the top floor, which may import all the others."""
