"""A user's own project folder, in git or not."""

import subprocess


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def git(folder, *words, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *words]
    done = subprocess.run(
        command, cwd=folder, check=True, capture_output=True, text=True, **options
    )
    return done.stdout.strip()


def committed(folder, files):
    """A repository whose one commit holds these files."""
    git(fill(folder, files), "init")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-m", "first")
    return folder


def names(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
