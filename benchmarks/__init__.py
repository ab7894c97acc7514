"""Speed, memory and faults. docs/performance.md has the method and the figures."""
