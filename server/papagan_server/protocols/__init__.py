"""One module for each API: its body as a neutral request, and the neutral events in its own words."""
