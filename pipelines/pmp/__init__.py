"""PMP's JSON files: reading its published results, and writing ours in its layout."""
