"""A mask's outline as a surface mesh or a table of contour points, in LPS patient millimetres."""

import io

import numpy as np

from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.geometry.tracing import trace_contours, trace_surface
from prostaray.storage.location import Location

# 3D Slicer looks for these words in a mesh's header, and otherwise has to assume the coordinate system.
HEADER = "prostaray surface in millimetres. SPACE=LPS"
STL_HEADER_BYTES = 80


def write_mesh(mask: Image, destination: Location, may_be_empty: bool = False) -> None:
    """Writes a smoothed surface as STL, PLY or VTK, by the file's name."""
    import trimesh

    if not mask.grid.slice_step_known:
        raise InputError("A mesh needs a volume with a known step between slices. Give --spacing-mm X,Y,Z for a stack.")
    if not (may_be_empty or mask.voxels.any()):
        raise InputError("No gland was found, so there is no mesh. Look at the scan, or choose a mask format.")
    mesh = trimesh.Trimesh()
    if mask.voxels.any():
        mesh = trimesh.Trimesh(*trace_surface(mask), process=False)
        # Takes the voxels' steps off, and unlike plain Laplacian smoothing keeps the volume.
        trimesh.smoothing.filter_taubin(mesh, nu=0.53)
    kind = destination.name.lower().rpartition(".")[2]
    if kind == "stl":
        content = HEADER.encode().ljust(STL_HEADER_BYTES) + trimesh.exchange.stl.export_stl(mesh)[STL_HEADER_BYTES:]
    elif kind == "ply":
        content = trimesh.exchange.ply.export_ply(mesh).replace(
            b"element vertex", f"comment {HEADER}\nelement vertex".encode(), 1
        )
    else:
        content = _legacy_vtk(mesh.vertices, mesh.faces)
    destination.write_bytes(content)


def write_contours(mask: Image, destination: Location) -> None:
    """Writes the points of each slice's closed contours as CSV."""
    lines = ["slice,contour,x_mm,y_mm,z_mm"]
    for number, (index, points_mm) in enumerate(trace_contours(mask)):
        for x, y, z in points_mm:
            z_known = mask.grid.slice_step_known or mask.grid.in_patient_frame
            lines.append(f"{index},{number},{x:.4f},{y:.4f},{f'{z:.4f}' if z_known else ''}")
    destination.write_text("\n".join(lines) + "\n")


def _legacy_vtk(vertices_mm: np.ndarray, faces: np.ndarray) -> bytes:
    text = io.StringIO()
    text.write(f"# vtk DataFile Version 3.0\n{HEADER}\nASCII\nDATASET POLYDATA\nPOINTS {len(vertices_mm)} float\n")
    np.savetxt(text, vertices_mm, fmt="%.4f")
    text.write(f"POLYGONS {len(faces)} {4 * len(faces)}\n")
    np.savetxt(text, faces, fmt="3 %d %d %d")
    return text.getvalue().encode()
