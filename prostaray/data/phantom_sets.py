"""Phantoms on disk, as a data set."""

from prostaray.data.formats.images.writing import write_image, write_mask
from prostaray.data.formats.tables import write_csv
from prostaray.data.phantoms import mr_phantom, trus_phantom
from prostaray.storage.location import Location

PHANTOMS = {"mr": mr_phantom, "trus": trus_phantom}  # by the method that they are for


def write_phantoms(method: str, folder: Location, subjects: int) -> Location:
    """Writes scans, masks and their case table, and returns the table. One that is there already is left as it is."""
    table, rows = folder / "cases.csv", []
    if table.exists():
        return table
    for seed in range(subjects):
        name = f"phantom{seed:02}"
        image, mask = PHANTOMS[method](seed)
        rows.append({"case": name, "subject": name, "image": f"{name}.nii.gz", "mask": f"{name}_segmentation.nii.gz"})
        write_image(image, folder / rows[-1]["image"])
        write_mask(mask, folder / rows[-1]["mask"])
    write_csv(rows, table)
    return table
