"""Generated tables with known answers."""
