"""The built-in augmentations, by kind. `docs/loaders.md` has a picture of each."""
