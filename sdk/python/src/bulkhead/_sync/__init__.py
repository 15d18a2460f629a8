"""Blocking. It is generated from _async/__init__.py by `make generate`: edit that."""
