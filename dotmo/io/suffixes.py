"""File name suffixes of the supported image formats, in lowercase."""


def _parse_suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


RAW_SUFFIXES = _parse_suffixes(
    "3fr arq arw bay bmq cap cine cr2 cr3 crw cs1 dc2 dcr dcs dng drf dsc erf fff ia iiq k25 kc2 kdc mdc mef mos mrw "
    "nef nrw orf pef ptx pxn qtk raf raw rdc rw2 rwl rwz sr2 srf srw sti x3f"
)
JPEG_SUFFIXES = _parse_suffixes("jpg jpeg jpe jfif")
HEIF_SUFFIXES = _parse_suffixes("heic heif hif avif")
IMAGE_SUFFIXES = (
    RAW_SUFFIXES
    | JPEG_SUFFIXES
    | HEIF_SUFFIXES
    | _parse_suffixes("hdr rgbe pic exr pfm tif tiff png ppm pgm pnm bmp webp mpo jxl jp2 j2k j2c jpf jpx jph dpx")
)
