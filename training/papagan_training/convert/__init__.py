"""Models in and out: `papagan convert` and `papagan push`."""
