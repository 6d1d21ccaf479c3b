"""The built-in augmentations, by kind. `docs/augmentation.md` has a picture of each."""
