"""`python -m earthmark`."""

from earthmark.pipelines.cli import main

main()
