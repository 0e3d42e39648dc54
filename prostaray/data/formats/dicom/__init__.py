"""DICOM in and out. Messages name files, positions and series descriptions, never a patient, an id or a date."""
