"""What a structure is in DICOM's terms, from its name."""

import re

from pydicom.sr.coding import Code

from prostaray.data.structures import Style, is_gland, structure_key

ANATOMY, ALTERED = (
    Code("91723000", "SCT", "Anatomical Structure"),
    Code("49755003", "SCT", "Morphologically Abnormal Structure"),
)
TISSUE, PROSTATE = Code("85756007", "SCT", "Tissue"), Code("41216001", "SCT", "Prostate")
LESION = Code("52988006", "SCT", "Lesion")
RT_TARGET = Code("130041", "DCM", "RT Target")
TARGETS = {
    "GTV": Code("228791009", "SCT", "GTV"),
    "CTV": Code("228792002", "SCT", "CTV"),
    "PTV": Code("228793007", "SCT", "PTV"),
}
KNOWN = {
    "pz": Code("279706003", "SCT", "Peripheral zone of the prostate"),
    "tz": Code("399384005", "SCT", "Transition zone of the prostate"),
    "afm?s|anterior_fibromuscular_stroma": Code("717025007", "SCT", "Anterior fibromuscular stroma of prostate"),
    "svs?|seminal_?vesicles?": Code("64739004", "SCT", "Seminal vesicle"),
    "(prostatic_)?urethra": Code("71553001", "SCT", "Prostatic urethra"),
    r"(lesion|tumou?r)s?(_?\d+)?": LESION,
}


def category_and_type(style: Style) -> tuple[Code, Code]:
    """A segment's codes. A name that is not known is plain tissue."""
    if (kind := interpreted_type(style)) in TARGETS:
        return RT_TARGET, TARGETS[kind]
    code = _anatomy(style)
    return ALTERED if code is LESION else TISSUE if code is TISSUE else ANATOMY, code


def interpreted_type(style: Style) -> str:
    """An ROI's type in a planning system. A lesion or a margin gets none: a target volume is the clinic's decision."""
    if target := style.kind or re.match("[CGP]TV", style.name.upper()):
        return target if isinstance(target, str) else target[0]
    return "" if style.anatomy == "" or _anatomy(style) is LESION else "ORGAN"


def _anatomy(style: Style) -> Code:
    names = [] if style.anatomy == "" else [style.name, style.anatomy or ""]
    known = (code for name in names for pattern, code in KNOWN.items() if re.fullmatch(pattern, structure_key(name)))
    return next(known, PROSTATE if any(map(is_gland, names)) else TISSUE)
