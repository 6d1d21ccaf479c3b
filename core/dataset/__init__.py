"""Reading a finished dataset without TensorFlow or Beam: for `voxelbeam.open`, and under the loaders."""
