"""The page of `voxelbeam report`.

`census`, `suspects`, `tables` and `targets` work from `cases.jsonl` alone. `previews` reads the voxels of a few
cases, from which come the `thumbnails` and the `charts`. `page` hands it all to the templates.
"""
