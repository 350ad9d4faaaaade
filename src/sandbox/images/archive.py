"""This module reads an image archive, in the OCI layout or in that of `docker save`."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import re
import tarfile
from typing import IO, Any, NamedTuple

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_BLOB_NAME = re.compile(r"blobs/(?P<algorithm>sha256|sha512)/(?P<digest>[0-9a-f]+)")


class ImageManifest(NamedTuple):
    """A manifest names the files of the archive that make up one image."""

    config: str
    layers: list[str]  # the lowest comes first


class ImageArchive:
    """This finds an image's parts in a tar file. A part that is missing raises ValueError."""

    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._members = {os.path.normpath(member.name): member for member in tar}

    def open(self, name: str) -> IO[bytes]:
        """Open a file of the archive. If its name holds a digest, check it against that first."""
        file = None
        if name in self._members:
            file = self._tar.extractfile(self._members[name])
        if file is None:
            raise ValueError(f"it has no {name}")
        blob = _BLOB_NAME.fullmatch(name)
        if blob:
            found = hashlib.file_digest(file, blob["algorithm"])  # type: ignore[call-overload]
            if found.hexdigest() != blob["digest"]:
                raise ValueError(f"{name} is damaged")
            file.seek(0)
        return file

    def manifest(self) -> ImageManifest:
        """Return the manifest of the archive's one image for this machine."""
        if "manifest.json" in self._members:  # `docker save` writes this
            image = _only(self._read_json("manifest.json"))
            return ImageManifest(image["Config"], image["Layers"])

        document = self._read_json("index.json")
        while document.get("manifests"):  # an index may lead to another index
            fitting = [entry for entry in document["manifests"] if _fits_this_machine(entry)]
            document = self._read_json(_blob_name(_only(fitting)))
        layers = [_blob_name(layer) for layer in document["layers"]]
        return ImageManifest(_blob_name(document["config"]), layers)

    def environment(self, manifest: ImageManifest) -> dict[str, str]:
        """Return the variables that the image sets."""
        settings = self._read_json(manifest.config).get("config") or {}
        environment = {}
        for entry in settings.get("Env") or []:
            name, _, value = entry.partition("=")
            environment[name] = value
        return environment

    def _read_json(self, name: str) -> Any:
        return json.load(self.open(name))


def _fits_this_machine(descriptor: dict[str, Any]) -> bool:
    """Say whether an index's entry is for our architecture, or names none."""
    ours = _ARCHITECTURES.get(platform.machine(), platform.machine())
    architecture: str = descriptor.get("platform", {}).get("architecture", ours)
    return architecture == ours


def _only(images: list[Any]) -> Any:
    if len(images) != 1:
        raise ValueError(f"it holds {len(images)} images for this machine, not one")
    return images[0]


def _blob_name(descriptor: dict[str, str]) -> str:
    digest = descriptor["digest"]
    name = "blobs/" + digest.replace(":", "/")
    if not _BLOB_NAME.fullmatch(name):
        raise ValueError(f"{digest!r} is not a digest")
    return name
