"""For tools that look for a setup.py; pyproject.toml holds the configuration."""

from setuptools import setup

setup()
