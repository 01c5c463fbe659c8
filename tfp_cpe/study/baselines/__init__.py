"""Scoring a posterior beside what a careful user would train in its place."""
