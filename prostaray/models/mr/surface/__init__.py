"""The mesh: fitting it to a mask, finding the boundary along its normals, and adapting it."""
