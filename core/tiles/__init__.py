"""The bytes of a tiled record, for the build and every reader. `docs/format.md` describes them."""
