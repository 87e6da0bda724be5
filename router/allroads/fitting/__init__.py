"""Fitting a tuned policy to requests whose text is already gone."""
