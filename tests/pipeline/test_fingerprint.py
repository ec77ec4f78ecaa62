"""Fingerprints are stored in users' outputs. Any change to them maps every file again."""

from dataclasses import astuple, fields, make_dataclass, replace
from hashlib import sha256
from pathlib import Path

import pytest
from PIL import Image
from PIL.ExifTags import Base

import dotmo
from dotmo.pipeline.fingerprint import compute_fingerprint
from dotmo.pipeline.options import MappingOptions

OPTIONS = MappingOptions("srgb", 0.5, True, False, True)
SERIALIZED_OPTIONS = "Options(encoding='srgb', level=0.5, color=True, save_maps=False, fit=True)"


def test_serialize_renamed_class_and_fields_gives_same_string():
    names = [f"field{index}" for index in range(len(fields(MappingOptions)))]
    renamed_options = make_dataclass("Renamed", names)(*astuple(OPTIONS))
    assert MappingOptions.serialize(renamed_options) == OPTIONS.serialize() == SERIALIZED_OPTIONS


@pytest.mark.parametrize("name", [field.name for field in fields(MappingOptions)])
def test_serialize_any_changed_field_changes_string(name):
    assert replace(OPTIONS, **{name: "other"}).serialize() != OPTIONS.serialize()


def test_compute_fingerprint_known_input_matches_sha256_test_vector():
    Path("source").write_text("abc")
    assert compute_fingerprint("abc", Path("source")) == "dotmo ba7816bf8f01cfea414140de-ba7816bf8f01cfea"


def test_map_output_stores_hash_of_version_operator_and_option_values(crop, save, dotmo_cli):
    source = save("a.exr", crop)
    dotmo_cli("map", source, "out", "--operator", "bandpass", "--encoding", "srgb", "--level", "0.5", "--color")
    configuration = f"{dotmo.__version__} {dotmo.load('bandpass').fingerprint()} {SERIALIZED_OPTIONS}"
    source_digest = sha256(source.read_bytes()).hexdigest()[:24]
    configuration_digest = sha256(configuration.encode()).hexdigest()[:16]
    with Image.open("out/a.png") as output:
        assert output.getexif()[Base.Software] == f"dotmo {source_digest}-{configuration_digest}"
