"""The sending account that every channel uses: its credentials, limits, health, pause and fallback."""
