"""DICOM in and out. Messages name files, positions and series descriptions, never a patient, an id or a date."""

from pydicom import config

# pydicom quotes each value that it dislikes in a warning, and those include names and dates.
config.settings.reading_validation_mode = config.IGNORE
config.settings.writing_validation_mode = config.IGNORE
