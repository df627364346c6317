"""Pairwise battles between models, and the ratings that follow from them."""
