"""Kernel logs, in any of the forms that people save them, turned into Events."""
