"""Ways to see what sot did: logs, reports, profiles and exported graphs. Nothing here changes a result."""
