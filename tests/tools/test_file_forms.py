"""A file keeps its encoding, its line ends and its name."""

import codecs
import os
import unicodedata

from support import call_tools, make_files, run_agent

from oarlock.testing import Call

SHIFT_JIS = "# 表示する\nname = 1\n".encode("shift_jis")
NFD = unicodedata.normalize("NFD", "é/résumé.txt")
NFC = unicodedata.normalize("NFC", NFD)


def edit(path, old, new):
    return Call("edit", path=path, old_string=old, new_string=new)


async def test_write_keeps_the_form_of_the_file_that_it_replaces(workspace):
    forms = [
        (b"a\r\nb\r\n", "é\nb\n", "é\r\nb\r\n".encode()),
        (b"a\r\nb\r\nc\n", "a\nnew\nc\n", b"a\r\nnew\r\nc\n"),
        (b"a\n", "a\r\n", b"a\r\n"),
        (codecs.BOM_UTF8 + b"a\n", "b\n", codecs.BOM_UTF8 + b"b\n"),
        (codecs.BOM_UTF8, "\ufeffb", codecs.BOM_UTF8 + b"b"),
        (b"\0\r\n\xff", "é\n", "é\n".encode()),
    ]
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        forms.append(("\ufeffa\r\n".encode(encoding), "é\n", "\ufeffé\r\n".encode(encoding)))
    calls = []
    for number, (before, content, _) in enumerate(forms):
        (workspace / str(number)).write_bytes(before)
        calls.append(Call("write", path=str(number), content=content))
    await call_tools(workspace, *calls)
    written = [(workspace / str(number)).read_bytes() for number in range(len(forms))]
    assert written == [after for _, _, after in forms]


async def test_a_file_never_gets_a_second_encoding(workspace):
    files = {"sjis": SHIFT_JIS, "cp1251": "имя = 1".encode("cp1251"), "latin": b"caf\xe9 = 1"}
    make_files(workspace, files)
    calls = []
    for path in files:
        calls += [edit(path, " = 1", " = '名é'"), Call("write", path=path, content="名é")]
    ends = await call_tools(workspace, *calls)
    assert all("not UTF-8" in end.text and "iconv" in end.text for end in ends)
    assert {path: (workspace / path).read_bytes() for path in files} == files


async def test_ascii_can_be_edited_in_any_encoding_but_not_half_a_character(workspace):
    make_files(workspace, {"f": SHIFT_JIS})  # the second byte of 表 is a backslash
    _, half = await call_tools(workspace, edit("f", "name = 1", "name = 2"), edit("f", "\\", "/"))
    assert "middle of a character" in half.text
    assert (workspace / "f").read_bytes() == SHIFT_JIS.replace(b"= 1", b"= 2")


async def test_damaged_utf16_is_not_edited(workspace):
    make_files(workspace, {"f": "ab".encode("utf-16") + b"x"})
    [end] = await call_tools(workspace, edit("f", "a", "c"))
    assert "not valid utf-16" in end.text


async def test_read_and_grep_show_the_same_text_and_say_that_it_is_not_utf8(workspace):
    make_files(workspace, {"f": b"\xc3\xa9\ncaf\xe9\n"})
    read, found, missed = await call_tools(
        workspace, Call("read", path="f"), Call("grep", pattern="caf|é"), Call("grep", pattern="fé")
    )
    assert read.text.startswith("     1\té\n     2\tcaf\ufffd\n[This file is not UTF-8.")
    assert found.text.startswith("f:1:é\nf:2:caf\ufffd\n[Not UTF-8: 1 file, such as f.")
    assert "Not UTF-8" in missed.text


async def test_a_line_cut_inside_a_character_is_still_utf8(workspace):
    make_files(workspace, {"f": "語" * 2000})
    [end] = await call_tools(workspace, Call("read", path="f"))
    assert end.text.endswith("語 [line cut]")


async def test_grep_finds_a_line_that_spans_two_blocks_of_utf16(workspace):
    make_files(workspace, {"f": ("x" * ((1 << 19) - 5) + "\nneedle\n").encode("utf-16")})
    [end] = await call_tools(workspace, Call("grep", pattern="^needle$"))
    assert end.text == "f:2:needle"


async def test_instructions_that_are_not_utf8_get_a_notice(workspace, capsys):
    make_files(workspace, {"AGENTS.md": b"Z\xfcrich"})
    await run_agent(workspace, ["ok"])
    assert "AGENTS.md is not UTF-8" in capsys.readouterr().err


async def test_every_tool_finds_a_name_in_the_other_unicode_form(workspace):
    make_files(workspace, {NFD: "one"})
    folder = os.path.dirname(NFC)
    read, listed, globbed, grepped, *changes = await call_tools(
        workspace,
        Call("read", path=NFC),
        Call("ls", path=folder),
        Call("glob", pattern="é/r?sumé.*"),
        Call("grep", pattern="one", path=folder, glob="résumé*"),
        edit(NFC, "one", "two"),
        Call("write", path=NFC, content="three"),
        Call("write", path=f"{folder}/new", content=""),
        Call("delete", path=NFC),
    )
    assert (read.text, globbed.text, grepped.text) == ("     1\tone", NFD, f"{NFD}:1:one")
    assert os.path.basename(NFD) in listed.text
    assert {end.data["status"] for end in changes} == {"ok"}
    assert list(workspace.rglob("*/*")) == [workspace / os.path.dirname(NFD) / "new"]


async def test_the_exact_name_wins_where_both_forms_exist(workspace):
    make_files(workspace, {NFD: "decomposed", NFC: "composed"})
    ends = await call_tools(workspace, Call("read", path=NFD), Call("read", path=NFC))
    assert [end.text for end in ends] == ["     1\tdecomposed", "     1\tcomposed"]


async def test_a_name_that_only_looks_the_same_is_offered(workspace):
    make_files(workspace, {"Bo\u2019s 9\u202fAM.txt": ""})
    [end] = await call_tools(workspace, Call("read", path="Bo's 9 AM.txt"))
    assert r'Did you mean "Bo\u2019s 9\u202fAM.txt"?' in end.text
