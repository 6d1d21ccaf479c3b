"""The DoFns, CombineFns and composite PTransforms, which only wire the steps up."""
