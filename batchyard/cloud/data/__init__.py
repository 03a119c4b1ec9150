"""Users' files in volumes: transfers, links, seeds, and which run owns a folder."""
