"""Token shards: the format, its writer and reader, and `papagan pack`."""
