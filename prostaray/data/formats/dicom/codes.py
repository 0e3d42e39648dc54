"""What a structure is in DICOM's terms, from its name."""

import re

from pydicom.sr.coding import Code

from prostaray.data.structures import is_gland, structure_key

ANATOMY, ALTERED = (
    Code("91723000", "SCT", "Anatomical Structure"),
    Code("49755003", "SCT", "Morphologically Abnormal Structure"),
)
TISSUE, PROSTATE = Code("85756007", "SCT", "Tissue"), Code("41216001", "SCT", "Prostate")
LESION = Code("52988006", "SCT", "Lesion")
KNOWN = {
    "pz": Code("279706003", "SCT", "Peripheral zone of the prostate"),
    "tz": Code("399384005", "SCT", "Transition zone of the prostate"),
    "afm?s|anterior_fibromuscular_stroma": Code("717025007", "SCT", "Anterior fibromuscular stroma of prostate"),
    "svs?|seminal_?vesicles?": Code("64739004", "SCT", "Seminal vesicle"),
    "(prostatic_)?urethra": Code("71553001", "SCT", "Prostatic urethra"),
    r"(lesion|tumou?r)s?(_?\d+)?": LESION,
}


def category_and_type(name: str) -> tuple[Code, Code]:
    """A segment's SNOMED CT codes. A name that is not known is plain tissue."""
    known = (code for pattern, code in KNOWN.items() if re.fullmatch(pattern, structure_key(name)))
    code = PROSTATE if is_gland(name) else next(known, TISSUE)
    return ALTERED if code is LESION else TISSUE if code is TISSUE else ANATOMY, code


def interpreted_type(name: str) -> str:
    """An ROI's type in a planning system. A lesion gets none: a target volume is the clinic's decision."""
    if target := re.match("[CGP]TV", name.upper()):
        return target[0]
    return "" if category_and_type(name)[1] is LESION else "ORGAN"
