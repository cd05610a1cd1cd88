"""Classifiers that tell a model's day from an observed one (Brunner and Sippel 2023)."""
