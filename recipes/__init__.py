"""From files as people have them to one normal form. Only this package knows that files differ."""
