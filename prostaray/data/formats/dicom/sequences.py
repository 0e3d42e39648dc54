"""Tell a plain T2-weighted series from the other MR sequences of a study."""

import re

from prostaray.data.formats.dicom.files import Instance

T2_WORD = re.compile(r"t2(?!\d|d(?![a-z]))", re.IGNORECASE)
OTHER_WORD = re.compile(
    r"adc|dwi|diff|dce|dyn|locali[sz]er|scout|survey|flair|t2.?(\*|star|map)|(?<![a-z])(t1|pd|loc)(?![a-v])",
    re.IGNORECASE,
)
_FAT_SUPPRESSION = r"(fat\W?(sat|sup)|(fs|stir|tirm|spair|spir|chess)(?![a-v]))"
# Descriptions are matched with spaces in the place of underscores.
FAT_SUPPRESSED = re.compile(rf"((?<![a-z])|(?<=t2w)|(?=fat)){_FAT_SUPPRESSION}", re.IGNORECASE)
NOT_FAT_SUPPRESSED = re.compile(rf"(?<![a-z])(no[nt]?|w\W?o|without|ohne|sans|sin)\W*{_FAT_SUPPRESSION}", re.IGNORECASE)
HIGH_B = re.compile(r"calc.?b.?val|hbv|high.?b|(?<![a-z])c?b.?=?(1\d{3}|[2-5]\d00)(?!\d)", re.IGNORECASE)
OTHER_IMAGE_TYPES = {"ADC", "DIFFUSION", "TRACEW", "LOCALIZER", "PROJECTION IMAGE", "T2 MAP"}
T2_MIN_ECHO_MS = 60
T2_MIN_REPETITION_MS = 1000


def is_plain_t2(first: Instance, description: str) -> bool | None:
    """Judges by the description or, failing that, by the timing. None if neither is there."""
    header, words = first.header, description.replace("_", " ")
    if OTHER_WORD.search(words) or OTHER_IMAGE_TYPES.intersection(header.get("ImageType") or []):
        return False
    if FAT_SUPPRESSED.search(NOT_FAT_SUPPRESSED.sub(" ", words)):
        return False
    if T2_WORD.search(words) or header.get("AcquisitionContrast") == "T2":
        return True
    echo_ms = first.value("EffectiveEchoTime", "MREchoSequence") or header.get("EchoTime")
    repetition_ms = first.value("RepetitionTime", "MRTimingAndRelatedParametersSequence")
    try:
        is_t2_timing = float(echo_ms) >= T2_MIN_ECHO_MS and float(repetition_ms) >= T2_MIN_REPETITION_MS
    except (TypeError, ValueError):  # left out, or replaced by an anonymiser
        return None
    return is_t2_timing and "EP" not in (header.get("ScanningSequence") or "") if float(repetition_ms) else None


def diffusion_kind(first: Instance, description: str) -> str | None:
    """`adc` for a map of the diffusion coefficient, `high_b` for an image at a high b-value, else None."""
    words, types = description.replace("_", " "), set(first.header.get("ImageType") or [])
    if "EADC" in types or re.search(r"eadc|\bexp(onential)?\b|exp ?adc", words, re.IGNORECASE):
        return None
    if "ADC" in types or re.search(r"adc|apparent diff", words, re.IGNORECASE):
        return "adc"
    return "high_b" if HIGH_B.search(words) else None
