import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
import tomllib
from pathlib import Path

import pytest
from support import cli, needs

from oarlock.sandbox import ConfigError, open_sandbox
from oarlock.sandbox.images.unpack import import_image

CONFIG = json.dumps({"config": {"Env": ["PATH=/bin", 'QUOTED=a"=b']}}).encode()


def tar(entries):
    """By name: bytes for a file, None for a folder, or a type with its link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in entries.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o4755
            if isinstance(content, bytes):
                member.size = len(content)
            else:
                member.type, member.linkname = content or (tarfile.DIRTYPE, "")
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return buffer.getvalue()


def docker(*layers):
    names = [f"{number}/layer.tar" for number in range(len(layers))]
    manifest = json.dumps([{"Config": "c.json", "Layers": names}]).encode()
    return tar(
        {
            "manifest.json": manifest,
            "c.json": CONFIG,
            **dict(zip(names, map(tar, layers), strict=True)),
        }
    )


def oci(*layers):
    blobs = {}

    def blob(data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        blobs[f"./blobs/sha256/{(digest := hashlib.sha256(data).hexdigest())}"] = data
        return {"digest": f"sha256:{digest}"}

    image = blob(
        {"config": blob(CONFIG), "layers": [blob(gzip.compress(tar(one))) for one in layers]}
    )
    foreign = {"digest": "sha256:00", "platform": {"architecture": "unknown"}}
    index = json.dumps({"manifests": [blob({"manifests": [foreign, image]})]}).encode()
    return tar({"index.json": index, **blobs})


def unpack(tmp_path, archive):
    (tmp_path / "image.tar").write_bytes(archive)
    import_image(tmp_path / "image.tar", tmp_path / "root")
    return tmp_path / "root"


@pytest.mark.parametrize("pack", [docker, oci])
def test_layers_and_whiteouts(tmp_path, pack):
    lower = {"a/gone": b"1", "a/kept": b"2", "dir/x": b"", "opaque/old": b"", "opaque/sub/old": b""}
    lower |= {
        "usr/lib": None,
        "lib": (tarfile.SYMTYPE, "/usr/lib"),
        "dev/sda": (tarfile.BLKTYPE, ""),
    }
    upper = {"a/.wh.gone": b"", ".wh.dir": b"", "opaque/sub/new": b"", "opaque/.wh..wh..opq": b""}
    lower["redone/old"] = upper["redone/new"] = upper[".wh.redone"] = b""
    upper |= {"lib/through": b"3", "a/twin": (tarfile.LNKTYPE, "a/kept")}
    root = unpack(tmp_path, pack(lower, upper))
    files = sorted(
        os.path.relpath(f"{top}/{n}", root) for top, _, names in os.walk(root) for n in names
    )
    assert files == ["a/kept", "a/twin", "opaque/sub/new", "redone/new", "usr/lib/through"]
    assert (root / "a/twin").samefile(root / "a/kept") and (
        root / "a/kept"
    ).stat().st_mode == 0o100755


@pytest.mark.parametrize(
    "name",
    [
        "out/victim",
        "up/outside/victim",
        "out/.wh.victim",
        "out/.wh..wh..opq",
        "../outside/victim",
        ".wh..",
        "hard",
    ],
)
def test_a_hostile_archive_touches_nothing_outside(tmp_path, name):
    (tmp_path / "outside").mkdir()
    (victim := tmp_path / "outside/victim").write_text("safe")
    links = {"out": (tarfile.SYMTYPE, str(victim.parent)), "up": (tarfile.SYMTYPE, "../..")}
    with contextlib.suppress(ConfigError):
        unpack(
            tmp_path,
            docker(links, {name: (tarfile.LNKTYPE, "out/victim") if name == "hard" else b"evil"}),
        )
    assert (victim.read_text(), victim.stat().st_nlink) == ("safe", 1)
    assert set(os.listdir(tmp_path)) <= {"outside", "image.tar", "root", "oarlock-home"}


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (b"junk", "cannot import"),
        (tar({"x": b""}), "no index.json"),
        (oci({}).replace(b"QUOTED", b"QUOTEd"), "damaged"),
    ],
    ids=["junk", "no image", "damaged"],
)
def test_a_bad_archive_leaves_nothing(tmp_path, archive, cause):
    with pytest.raises(ConfigError, match=cause):
        unpack(tmp_path, archive)
    assert sorted(os.listdir(tmp_path)) == ["image.tar", "oarlock-home"]


def test_an_imported_image_with_no_python_and_no_bash_is_the_whole_system(
    tmp_path, workspace, backend
):
    shell = os.path.realpath("/bin/sh")
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", shell], text=True))
    layer = {path[1:]: Path(path).read_bytes() for path in libraries}
    layer |= {"bin/sh": Path(shell).read_bytes(), "etc/name": b"tiny\n", "tmp/stale": b""}
    (tmp_path / "image.tar").write_bytes(oci(layer))
    printed = cli("sandbox", "import", tmp_path / "image.tar", tmp_path / "root").stdout
    assert tomllib.loads(printed)["environment"]["set"]["QUOTED"] == 'a"=b'
    (tmp_path / "p.toml").write_text(printed)
    flags = ["-C", workspace, "--policy", tmp_path / "p.toml", "--sandbox", backend]
    script = "read name </etc/name; echo $name /bin/* /usr/bin/* >made; : >/etc/name"
    assert "Read-only" in cli("sandbox", "run", *flags, "--", "sh", "-c", script).stderr
    assert (workspace / "made").read_text() == "tiny /bin/sh /usr/bin/*\n"
    assert cli("sandbox", "import", tmp_path / "image.tar", tmp_path / "root").returncode == 2


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debian")
    targets = ["apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)", "Label: Debian"]
    suite, mirror = subprocess.check_output(targets, text=True).split()[:2]
    subprocess.run(["debootstrap", "--variant=minbase", suite, folder, mirror], check=True)
    return folder


@needs("debootstrap")
@pytest.mark.downloads
@pytest.mark.timeout(900)
@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")
async def test_a_debootstrap_tree_as_the_root(debian, workspace, policy, backend):
    text = f'filesystem.root = "{debian}"'
    async with open_sandbox(workspace, policy=policy(text), backend=backend) as sandbox:
        done = await sandbox.run(
            "command -v python3 gcc; dpkg -s bash | head -1; touch made ~/x /var/x"
        )
    assert done.stdout == "Package: bash\n" and (workspace / "made").exists()
    assert done.stderr == "touch: cannot touch '/var/x': Read-only file system\n"
