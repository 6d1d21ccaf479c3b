"""The two ways from shards to records, a stream and a memory map, and the choice between them."""
