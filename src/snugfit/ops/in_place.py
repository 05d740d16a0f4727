"""Moved to facts."""

from snugfit.ops.facts import *  # noqa: F403
