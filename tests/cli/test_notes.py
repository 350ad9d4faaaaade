from setting_up import command, tree


def test_init_makes_an_empty_folder_ready(workspace):
    assert command("notes", "status", "-C", workspace).status == 1
    created = command("notes", "init", "-C", workspace, "--json").json["created"]
    assert created == ["AGENTS.md", "areas", "projects", "knowledge", "providers", "scratch"]
    assert "knowledge" in (workspace / "AGENTS.md").read_text()
    assert command("notes", "status", "-C", workspace).status == 0


def test_init_keeps_an_existing_guide(workspace):
    (workspace / "AGENTS.md").write_text("mine")
    assert command("notes", "init", "-C", workspace).status == 0
    assert (workspace / "AGENTS.md").read_text() == "mine"


def test_init_changes_nothing_if_a_part_is_of_the_wrong_kind(workspace, home):
    (workspace / "areas").write_text("a file")
    before = tree(workspace)
    done = command("notes", "init", "-C", workspace)
    assert done.status == 2 and "areas is not a folder" in done.err
    assert (tree(workspace), tree(home)) == (before, {})
