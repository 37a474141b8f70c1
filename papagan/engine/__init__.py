"""Scheduling, sampling and stopping, over any back end. Nothing here is imported until a module is named."""
